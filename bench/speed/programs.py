"""The programs that are timed. No two calls send the same one, and every output is checked."""

import itertools
from dataclasses import dataclass, field

_numbers = itertools.count(1000)


class WrongAnswerError(Exception):
    pass


@dataclass(frozen=True)
class Job:
    language: str
    code: str
    output: str
    files: list = field(default_factory=list)
    files_out: int = 0
    mode: str = "script"
    cases: list = field(default_factory=list)
    """With any, `output` is theirs, joined."""
    more: dict = field(default_factory=dict)
    """Further fields of its request."""

    def check(self, output):
        if output != self.output:
            raise WrongAnswerError(f"{self.code!r} printed {output[:300]!r}")


def doubling(language, template, prefix="", **more):
    def job():
        n = next(_numbers)
        return Job(language, template.replace("NUMBER", str(n)), f"{prefix}{2 * n}\n", **more)

    return job


python = doubling("python", "print(NUMBER * 2)")
node = doubling("javascript", "console.log(NUMBER * 2)")
typescript = doubling("typescript", "const n: number = NUMBER; console.log(n * 2)")
bash = doubling("bash", "echo $((NUMBER * 2))")
pandas = doubling("python", "import pandas\nprint(pandas.Series([NUMBER, NUMBER]).sum())")
chart = doubling(
    "python",
    "import matplotlib.pyplot as plt\nplt.plot([1, NUMBER, 3])\nplt.title('Sales')\n"
    "plt.savefig('out/chart.png')\nprint(NUMBER * 2)",
    files_out=1,
)
model = doubling(
    "python",
    "import numpy as np\nfrom sklearn.linear_model import LinearRegression\n"
    "x = np.arange(100.0).reshape(-1, 1)\nmodel = LinearRegression().fit(x, 2 * x.ravel())\n"
    "print(round(model.predict([[NUMBER]])[0]))",
)
cell = doubling("python", "print(NUMBER * 2)", mode="notebook")
c = doubling("c", '#include <stdio.h>\nint main(void) { printf("%d\\n", NUMBER * 2); }')
cpp = doubling("cpp", '#include <bits/stdc++.h>\nint main() { std::cout << NUMBER * 2 << "\\n"; }')
java = doubling(
    "java", "class Main { public static void main(String[] a) { System.out.println(NUMBER * 2); } }"
)
go = doubling("go", 'package main\nimport "fmt"\nfunc main() { fmt.Println(NUMBER * 2) }')
rust = doubling("rust", 'fn main() { println!("{}", NUMBER * 2); }')

_ADDING = {
    "python": "print(int(input()) + NUMBER)",
    "pandas": "import pandas\nprint(pandas.Series([int(input()), NUMBER]).sum())",
    "cpp": "#include <bits/stdc++.h>\n"
    'int main() { int n; std::cin >> n; std::cout << n + NUMBER << "\\n"; }',
}


def graded(name, count):
    language = "python" if name == "pandas" else name

    def job():
        n = next(_numbers)
        cases = [{"stdin": f"{k}\n", "expectedOutput": f"{k + n}\n"} for k in range(count)]
        output = "".join(case["expectedOutput"] for case in cases)
        return Job(language, _ADDING[name].replace("NUMBER", str(n)), output, cases=cases)

    return job


def counting(steps):
    code = f"t = 0\nfor i in range({steps}):\n    t += i\nprint(t, NUMBER * 2)"
    return doubling("python", code, f"{steps * (steps - 1) // 2} ")


def printing(size):
    lines = size // 100
    code = f"print(('x' * 99 + '\\n') * {lines}, NUMBER * 2, sep='')"
    return doubling("python", code, ("x" * 99 + "\n") * lines)


def reading(count):
    files = [{"path": f"in/{n}.txt", "content": "x" * 4096} for n in range(count)]
    code = f"print(sum(len(open(f'in/{{n}}.txt').read()) for n in range({count})), NUMBER * 2)"
    return doubling("python", code, f"{4096 * count} ", files=files)


def writing(count):
    code = f"for n in range({count}): open(f'out/{{n}}.txt', 'w').write('x' * 40960)\n"
    return doubling("python", f"{code}print(NUMBER * 2)", files_out=count)
