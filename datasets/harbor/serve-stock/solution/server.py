import csv
from collections import Counter
from http.server import BaseHTTPRequestHandler, HTTPServer

totals: Counter[str] = Counter()
with open("/app/stock.csv") as deliveries:
    for row in csv.DictReader(deliveries):
        totals[f"/stock/{row['part']}"] += int(row["count"])


class Stock(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.path not in totals:
            self.send_error(404)
            return
        self.send_response(200)
        self.end_headers()
        self.wfile.write(str(totals[self.path]).encode())


HTTPServer(("", 8080), Stock).serve_forever()
