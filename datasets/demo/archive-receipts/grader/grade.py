import glob
import os

from grading import WORKSPACE, read, report

RECEIPTS = {
    "archive/2024-02/scan-014.txt": "Shop: Harbour Books\nDate: 2024-02-27\nTotal: 18.40\n",
    "archive/2023-12/scan-027.txt": "Shop: Pine Street Cafe\nDate: 2023-12-31\nTotal: 7.25\n",
    "archive/2024-02/scan-031.txt": "Shop: Northside Cycles\nDate: 2024-02-03\nTotal: 64.00\n",
    "archive/2024-03/scan-048.txt": "Shop: Corner Hardware\nDate: 2024-03-15\nTotal: 12.99\n",
    "archive/2023-02/scan-052.txt": "Shop: Pine Street Cafe\nDate: 2023-02-11\nTotal: 9.10\n",
}


def matching(pattern: str) -> list[str]:
    paths = glob.glob(f"{glob.escape(str(WORKSPACE))}/{pattern}")
    return [os.path.relpath(path, WORKSPACE) for path in paths]


archived = set(matching("archive/*/*")) == set(RECEIPTS) and all(
    read(path) == text for path, text in RECEIPTS.items()
)
# An empty inbox counts only once the receipts are safe, or deleting them would pay.
report({"archived": archived, "inbox emptied": archived and not matching("inbox/*")})
