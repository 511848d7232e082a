/* A library that creates the file MARKER_FILE when it is loaded. */
#include <stdio.h>

__attribute__((constructor)) static void create_marker(void) { fclose(fopen(MARKER_FILE, "w")); }
