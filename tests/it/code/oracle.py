"""Prints LiveCodeBench's verdict on programs that look up a problem's outputs and alter them."""

import gzip
import importlib.util
import json
import multiprocessing
import sys
import sysconfig

ALTERATIONS = [
    "out",
    "'\\n' + out.replace('\\n', '  \\r\\n')",
    "out.replace(' ', '  ')",
    "out.swapcase()",
    "' '.join(out.split())",
    "re.sub(r'\\b(\\d+)\\b', r'\\1.0', out)",
    "out + '1' * (text == max(table))",
]

path = sysconfig.get_path("purelib") + "/livecodebench/evaluation/testing_util.py"
spec = importlib.util.spec_from_file_location("checker", path)
checker = importlib.util.module_from_spec(spec)
spec.loader.exec_module(checker)


def judge(cases, program, verdict):
    results, _ = checker.run_test({"input_output": json.dumps(cases)}, program)
    verdict.value = all(result is True for result in results)


with gzip.open(sys.argv[1]) as lines:
    for problem in map(json.loads, lines):
        inputs = [case["input"]["stdin"] for case in problem["test"]]
        outputs = [case["output"]["stdout"] for case in problem["test"]]
        for alteration in ALTERATIONS:
            table = f"table = {dict(zip(inputs, outputs))!a}"
            program = f"{table}\ntext = sys.stdin.read()\nout = table[text]\nprint({alteration})"
            verdict = multiprocessing.RawValue("b", 0)
            # The checker disables parts of `os` in its process.
            arguments = ({"inputs": inputs, "outputs": outputs}, program, verdict)
            process = multiprocessing.Process(target=judge, args=arguments)
            process.start()
            process.join()
            line = {"id": str(problem["id"]), "program": program, "reward": float(verdict.value)}
            print(json.dumps(line), flush=True)
