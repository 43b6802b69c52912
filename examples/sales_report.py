"""A year of made-up café sales, summed and charted.

cloche run --file examples/sales.csv --out out examples/sales_report.py
"""

import matplotlib.pyplot as plt
import pandas as pd

sales = pd.read_csv("sales.csv", parse_dates=["month"])
sales["revenue"] = sales["cups"] * sales["price"]

totals = sales.pivot_table("revenue", index="city", columns="drink", aggfunc="sum", margins=True, margins_name="total")
print(totals.to_markdown(floatfmt=",.0f"))

monthly = sales.pivot_table("revenue", index="month", columns="city", aggfunc="sum")
monthly.plot(title="Revenue by month", xlabel="", ylabel="€", marker="o", grid=True, figsize=(8, 4.5))
plt.savefig("revenue.png", dpi=120, bbox_inches="tight")
