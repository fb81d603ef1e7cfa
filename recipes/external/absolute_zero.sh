#!/usr/bin/env bash
# Absolute Zero: one model proposes and solves tasks about programs, without data.
# Usage: [TOPIC="string processing"] [VAL_DATA=MATH-500] [SMALL=1] recipes/external/absolute_zero.sh [verl overrides]
set -euo pipefail

METHOD=absolute_zero FULL_MODEL=Qwen/Qwen2.5-7B
SMALL_PROMPTS=(
    ++urlvr.deduction_proposer_prompt=aP "++urlvr.deduction_solver_prompt='a{program}={input}V'"
    ++urlvr.abduction_proposer_prompt=bP "++urlvr.abduction_solver_prompt='b{program}={output}V'"
    "++urlvr.induction_proposer_prompt='{program}=I'" "++urlvr.induction_solver_prompt='c{pairs}S'"
    ++urlvr.induction_inputs=2 ++urlvr.seed_count=3 ++urlvr.program_seconds=0.1
)
source "$(dirname "$0")/code.sh"

train_on_code --topic "${TOPIC:-algorithms and data structures}" "$@"
