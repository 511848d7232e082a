runtime-endpoint: {{ socket }}
timeout: 120
