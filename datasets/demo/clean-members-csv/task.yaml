metadata: {category: data}
checks:
  - name: reads a date as month/day
    reward: 0.5
    files:
      clean.csv: |
        name,email,joined
        Amara Okafor,amara@example.org,2023-03-14
        Bo Lindqvist,bo.l@example.com,2022-11-02
        "Diaz, Carmen",carmen@example.net,2024-01-09
        Farid Haddad,farid@example.com,2021-07-30
        Mei Tanaka,mei@example.org,2023-05-12
        Zoë Martin,zoe@example.net,2022-05-06
