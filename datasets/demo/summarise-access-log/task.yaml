metadata: {category: logs}
checks:
  - name: counts notices as requests
    reward: 0.75
    files:
      report.json: |
        {"requests": 60, "clients": 19, "server_errors": 10, "search_ms": 5996}
