"""LaTeX for the booktabs package, in which every label is escaped."""

import re

from eigenmef.report.layout import Grid, Page

LONGEST_UNWRAPPED = 44

_GREEK = (
    "αalpha βbeta γgamma δdelta εvarepsilon ζzeta ηeta θtheta ιiota κkappa λlambda "
    "μmu µmu νnu ξxi πpi ρrho σsigma τtau υupsilon φvarphi χchi ψpsi ωomega ΓGamma "
    "ΔDelta ΘTheta ΛLambda ΞXi ΠPi ΣSigma ΦPhi ΨPsi ΩOmega"
)
_SYMBOLS = "√surd ∞infty ≤leq ≥geq ≠neq ≈approx"
_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    # After a row's end, LaTeX would take a bare "[" or "*" as an argument.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {word[0]: f"$\\{word[1:]}$" for word in f"{_GREEK} {_SYMBOLS}".split()}
    | {low: f"$_{digit}$" for digit, low in enumerate("₀₁₂₃₄₅₆₇₈₉")}
    | {high: f"$^{digit}$" for digit, high in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")}
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "`": r"\textasciigrave{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r'\texttt{"}',
        "−": "$-$",
        "⁻": "$^-$",
    }
)
_DASH_LIGATURE = re.compile(r"-(?=-)")
# A number's sign, alone or at either end of an interval.
_MINUS_SIGN = re.compile(r"(?:^|(?<=^\{\[\})|(?<=, ))-(?=\d|inf\b)")


def escape(text: str) -> str:
    escaped = _DASH_LIGATURE.sub("-{}", text.translate(_ESCAPES))
    return _MINUS_SIGN.sub("$-$", escaped)


def page(content: Page) -> str:
    parts = [_title(content.title)] if content.title else []
    parts += [f"{escape(line)}\\par" for line in content.heading]
    if content.facts:
        rows = [_fact_row(facts) for facts in content.fact_rows()]
        parts += [r"\medskip", _tabular("lrlr", rows) + r"\par"]
    parts += [f"\\medskip\n{grid(table)}\\par" for table in content.grids]
    closing = [f"\\smallskip\\noindent {escape(p)}\\par" for p in content.closing()]
    return "\n".join([r"\begin{center}", *parts, r"\end{center}", *closing])


def grid(table: Grid) -> str:
    shown = table.shown()
    alignment = "".join(
        _text_alignment([row[place] for row in shown]) if left else "r"
        for place, left in enumerate(table.text_columns())
    )
    body = _tabular(alignment, [_row(table.header), r"\midrule", *map(_row, shown)])
    return f"{_title(table.title)}\n{body}" if table.title else body


def _text_alignment(cells: list[str]) -> str:
    wraps = any(len(cell) > LONGEST_UNWRAPPED for cell in cells)
    return r"p{0.4\linewidth}" if wraps else "l"


def _title(text: str) -> str:
    return f"\\textbf{{{escape(text)}}}\\par\\nopagebreak\\smallskip"


def _row(cells: list[str]) -> str:
    return " & ".join(map(escape, cells)) + r" \\"


def _fact_row(facts: list[tuple[str, str]]) -> str:
    if len(facts) == 2:
        return _row([*facts[0], *facts[1]])
    name, value = map(escape, facts[0])
    alignment = _text_alignment([facts[0][1]])
    return f"{name} & \\multicolumn{{3}}{{{alignment}}}{{{value}}} \\\\"


def _tabular(alignment: str, rows: list[str]) -> str:
    opening = f"\\begin{{tabular}}{{{alignment}}}"
    return "\n".join([opening, r"\toprule", *rows, r"\bottomrule", r"\end{tabular}"])
