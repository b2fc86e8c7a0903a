"""Many fits or tests in one call: several models, columns, windows or forecasts."""

from eigenmef.study.backtesting import backtest
from eigenmef.study.columns import by_column
from eigenmef.study.comparison import compare
from eigenmef.study.publishing import estimates_table
from eigenmef.study.windows import rolling

__all__ = ["backtest", "by_column", "compare", "estimates_table", "rolling"]
