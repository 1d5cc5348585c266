metadata: {category: config}
max_turns: 8
checks:
  - name: changes only the timeout
    reward: 0.5
    files:
      service.ini: |
        [server]
        port = 8140
        workers = 6
        timeout_seconds = 45

        [database]
        name = orders
        pool_size = 4

        [cache]
        size_mb = 384
  - name: loses a section
    reward: 0
    files:
      service.ini: |
        [server]
        port = 8140
        workers = 6
        timeout_seconds = 45

        [database]
        name = orders
        pool_size = 4
