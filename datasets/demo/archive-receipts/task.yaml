metadata: {category: files}
solution:
  command: |
    set -e
    for receipt in inbox/*; do
      month=$(head -n 2 "$receipt" | tail -n 1 | cut -c 7-13)
      mkdir -p "archive/$month"
      mv "$receipt" "archive/$month/"
    done
checks:
  - name: copies instead of moving
    reward: 0.5
    files:
      archive/2024-02/scan-014.txt: |
        Shop: Harbour Books
        Date: 2024-02-27
        Total: 18.40
      archive/2023-12/scan-027.txt: |
        Shop: Pine Street Cafe
        Date: 2023-12-31
        Total: 7.25
      archive/2024-02/scan-031.txt: |
        Shop: Northside Cycles
        Date: 2024-02-03
        Total: 64.00
      archive/2024-03/scan-048.txt: |
        Shop: Corner Hardware
        Date: 2024-03-15
        Total: 12.99
      archive/2023-02/scan-052.txt: |
        Shop: Pine Street Cafe
        Date: 2023-02-11
        Total: 9.10
