metadata: {category: binary}
checks:
  - name: reads temperatures as unsigned
    reward: 0.5
    files:
      summary.json: |
        {"station": "Kestrel Ridge", "valid": 18, "coldest": 0.0, "coldest_at": 1700010812}
