/* An ordinary shared library. */
void helper(void) {}
