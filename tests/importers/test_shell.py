"""The script reader, against bash itself and against noise."""

import random
import subprocess
import sys
from contextlib import suppress

import pytest

from rltui_engine.config.loading import load_text
from rltui_engine.encoding import Unreadable
from rltui_engine.findings import Refusal
from rltui_engine.importers.output import to_text
from rltui_engine.importers.shell.reader import read_script
from rltui_engine.importers.shell.unknowns import PLACEHOLDER
from rltui_engine.importers.trainers import import_config

ARGUMENTS = ["first", "a=1 2", "third"]
ENVIRONMENT = {"HOME": "/home/someone", "SET": "from outside", "EMPTY": ""}

CERTAIN = [
    "show a \\\n  b\\\nc \\\n\nshow d",
    r"""show 'a $b' "c \$d \x \" 'e'" f\ g "" '' $'h i' a#b # comment""",
    """show logger=['console','wandb'] files="['$HOME/a', '${HOME}/b']" +x='["y"]' """,
    'X="a  b"; show $X "$X" x${X}y $EMPTY "$EMPTY"',
    'show ${NONE:-a b} "${NONE:-a  b}" ${SET:-no} ${EMPTY:-d} ${EMPTY-d} ${NONE:-"${ALSO:-$HOME}/x y"}',
    'show ${SET:+yes} ${NONE:+yes} "${NONE:+yes}" ${NEW:=5} $NEW ${SET:?must be set} "${NONE:-}"',
    'A=(x "y z"  # why\n w\n); A+=(v); show "${A[@]}" ${A[@]} "${A[*]}" ${A[1]} $A ${#A[@]}',
    'A=(x "y z"); show "p${A[@]}s"',
    'A=(); show a "${A[@]}" "${NONE[@]}" ${A[@]+"${A[@]}"} "${A[@]:-}"',
    'A=(a b c); i=1; show ${A[i]} ${A[$i+1]} ${A[-1]} "${A[@]:1}"; IFS=,; show "${A[*]}"',
    'show $@ "$@" "$*" $1 "${2}" $# ${4:-none} "${@:2}"; shift 2; show "$@"; set -- x; show $1',
    "P=512; R=$((1024 * 8)); show $(((P + R) * 2)) $(($P/3)) $((-7/2)) $((-7%3)) $((2**4))",
    "M=/a/Qwen2.5-7B.bin; show ${M##*/} ${M#*/} ${M%.*} ${M%%.*} ${M//./_} ${M/./} ${M,,} ${M:3:4} ${#M}",
    "export A=1 B=~/x; readonly C=$A; declare -x D=4; A+=2; show $A $B $C $D ~ ~/y a~",
    "X=1; X=2 true; (X=3); X=4 | true; show $X; { X=5; }; show $X",
    'f() { local X=$1; Y=$2; show $X "$@"; }\nX=0; f a b; show $X $Y',
    "function g { show g; return; show no; }; g",
    "cat >/dev/null <<'END'\nshow no; it's text\nEND\nshow yes 2>&1 </dev/null",
    "show a `# a comment` \\\n b",
    "show a; exit 0\nshow b",
    'C="show a=1"; C+=" b=\'2 3\'"; eval $C; $C',
    "X=1; if [[ -d /a && ( -f b ) ]]; then X=1; else Y=2; fi; show $X",
    'X=1; [ -z "$SET" ] && { X=2; exit 1; }; show $X',
    "X=1; unset X; show ${X:-gone}",
    "P=p; E=e; OUT=$HOME/$P/$E/logs; show $OUT dir=$HOME/$P-$E/x",
    "A=1 B=2\nshow $A $B",
    "true | true | true\nX=2\nshow $X 2>&1",
    """L=${L:-['console','wandb']}; show $L "${NONE:-['a']}" ${SET:?set it; see above}""",
    "true <<'PY' 2>&1 | true\nPYTHON=1\nPY\nshow ${PYTHON:-none}",
    "show a 2>/dev/null b \\\n",
    "show a \\ \nshow b",
    "show a \\\n  # a comment \\\nshow b",
    'if [ "$1" = first ]; then show a; else show b; fi; if test $# -gt 3; then :; elif true; then show d; fi',
    'case "$SET" in no) show a;; x | from*) show b;& y) show c;;& "f*") show d;; (*) show e; esac',
    '[ -z "$NONE" ] && show a; [ -n "${EMPTY}" ] || show b; [ -n $EMPTY ] && show c; ! [ a ] || show d',
    '[ 1 -lt 2 -a ! a = b ] && show a; [ a != a -o \\( -z x \\) ] || show b; [ ab = "a*" ] || show c',
    'P="f*"; [[ $1 == $P && ! ( $1 == "$P" || -z $SET ) ]] && show a; [[ $NONE != t?ue ]] && show b',
    "N=4; ((N > 2)) && show a; if (( N % 2 )); then show b; fi; show $N $((N == 4))",
    "if [ -d /a ] && false; then show a; fi; if [[ -f /a || 1 ]]; then show b; fi",
    "ON=false; if $ON; then :; else show b; fi; f() { [ $1 = a ] && return 0; return 1; }; f b || show c",
    "while [ $# -gt 0 ]; do case $1 in a=*) X=${1#a=};; third) break;; esac; shift; done; show $X $@",
    "for a in 1 2 3; do for b; do [ $a = 2 ] && continue 2; show $a $b; done; done",
    "i=0; until [ $i -eq 3 ]; do i=$((i + 1)); done; show $i; X=1; X=2 & wait; show $X",
    'show $([ "$1" = first ] && echo yes || echo no) $(basename $HOME); cd /usr; show "$(pwd)/x"',
]
UNKNOWN = [
    ("X=$(nproc)", "the output of `nproc` (line 1)"),
    ("X=`nproc`", "a command's output (line 1)"),
    ("\nX=$(( $(echo ')') * 2 ))", "the output of `echo` (line 2)"),
    ("X=${NONE:-$(date)}", "the output of `date`"),
    ("X=$NONE", "$NONE, which is not set here"),
    ("X=$((NONE + 1))", "$NONE, which is not set here"),
    ("X=$7", "$7, which is not set here"),
    ("if [ -e a ]; then X=1; else X=2; fi", "a branch (line 1)"),
    ('X=1; [[ a == "$(b)" ]] && X=2', "a branch"),
    ("X=1; [[ a =~ ^(a|b)$ ]] && X=2", "a branch"),
    ("X=1; [ $NONE -gt 1 ] && X=2", "a branch"),
    ("X=1; false; a; [ $? = 0 ] && X=2", "a branch"),
    ("if a; then Y=; fi; X=${Y-1}", "a branch"),
    ("if a; then Y=k=1; fi; X=${Y:+2}", "a branch"),
    ("X=$(a && echo 1)", "the output of `a`"),
    ("X=$([ -e a ] && echo 1)", "a command's output"),
    ("X=$(echo 1 >&2)", "the output of `echo`"),
    ("X=0; i=0; while a; do [ $i = 9 ] && X=1; i=$((i + 1)); done", "a loop"),
    ("X=0; while true; do X=$((X + 1)); done", "a loop"),
    ("X=1\nif a; then :; elif b; then X=2; fi", "a branch (line 2)"),
    ("X=1; if a; then :; elif X=2; then :; fi", "a branch"),
    ("if a; then Y=1; fi; X=${Y:-2}", "a branch"),
    ("if a; then Y=1; fi; X=${Y:+2}", "a branch"),
    ("X=1; test -d a || X=2", "a branch"),
    ("case $(a) in\n a|b) X=1;;\n *) X=2\nesac", "a branch"),
    ("X=1; f() { if a; then return; fi; X=2; }; f", "a branch"),
    ("for X in *.txt; do :; done", "a loop"),
    ("X=1; while a; do X=2; b && break; X=1; done", "a loop"),
    ("X=1; ((X++))", "arithmetic"),
    ("X=1; read X", "`read`"),
    ("X=1; source missing.sh", "`source`"),
    ("source missing.sh; X=${Y:-1}", "`source`"),
    ('X=1; eval "$(settings)"', "`eval`"),
    ("Y=SET; X=${!Y}", "only bash can work out"),
    ("X=$((1 / 0))", "arithmetic"),
    ("X=$((010))", "arithmetic"),
    ("X=$RANDOM", "$RANDOM"),
    ('A=(a b); IFS=$(comma); X="${A[*]}"', "the output of `comma`"),
    ("Y=$(date); X=${Y:0:1}", "the output of `date`"),
    ("Y=$(date); X=${#Y}", "the output of `date`"),
    ("Y=$(date); X=${Y//1/2}", "the output of `date`"),
    ("Y=$(date); eval X=a$Y", "the output of `date`"),
]


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def shown(script, folder):
    calls, unknowns, _ = read_script(script, ARGUMENTS, ENVIRONMENT, folder)
    return [list(call.words[1:]) for call in calls if call.words[0] == "show"], unknowns


def shown_by_bash(script, **environment):
    show = 'show() { for _word in "$@"; do printf "%s\\0" "$_word"; done; printf "\\1"; }\n'
    command = ["bash", "--norc", "-fc", show + script, "script", *ARGUMENTS]
    environment |= ENVIRONMENT | {"PATH": "/usr/bin:/bin"}
    done = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    return [call.split("\0")[:-1] for call in done.stdout.split("\1")[:-1]]


@pytest.mark.parametrize("script", CERTAIN)
def test_words_are_what_bash_makes_of_them(script, tmp_path):
    assert shown(script, tmp_path)[0] == shown_by_bash(script) != []


@pytest.mark.parametrize(("script", "cause"), UNKNOWN)
def test_a_value_that_needs_running_is_not_guessed(script, cause, tmp_path):
    [[word]], unknowns = shown(script + '\nshow "key=$X"', tmp_path)
    assert cause in unknowns.cause(word)


def test_each_unknown_value_keeps_its_own_cause(tmp_path):
    words, unknowns = shown("show $(date)\n" * 1100, tmp_path)
    causes = [unknowns.cause(word) for [word] in words]
    assert causes == [f"the output of `date` (line {line})" for line in range(1, 1101)]


@pytest.mark.parametrize("script", CERTAIN)
def test_windows_line_ends_change_nothing(script, tmp_path):
    assert shown(script.replace("\n", "\r\n"), tmp_path)[0] == shown(script, tmp_path)[0] != []


def test_a_sourced_file_is_read_and_setting_up_python_is_passed_over(tmp_path):
    (tmp_path / "env.sh").write_text("A=1\r\nB=${B:-2}\r\n")
    script = 'source ~/venv/bin/activate; eval "$(conda shell.bash hook)"; . ./env.sh; show $A $B ${C:-3}'
    assert shown(script, tmp_path)[0] == [["1", "2", "3"]]


def test_it_says_which_branches_were_taken(imported, monkeypatch):
    script = """\
CHIP=${CHIP:-$(python3 -c 'import torch_npu' 2>/dev/null && echo npu || echo gpu)}
case $CHIP in gpu) batch=512 ;; npu) batch=64 ;; esac
if [ "$BIG" = 1 ]; then batch=$((2 * batch)); fi
python3 -m verl.trainer.main_ppo data.train_batch_size=$batch
"""
    conversion = imported("verl run.sh", run_sh=script)
    assert (conversion.values["train.prompts_per_step"], conversion.unsupported) == (512, {})
    assert "NPU" in conversion.notes[0]
    assert 'line 2, `$CHIP` matches `gpu`; line 3, `[ "$BIG" = 1 ]` does not hold.' in conversion.notes[1]
    monkeypatch.setenv("CHIP", "npu")
    monkeypatch.setenv("BIG", "1")
    assert imported("verl run.sh").values["train.prompts_per_step"] == 128


def test_a_check_that_fails_only_here_does_not_hide_the_trainer(imported):
    script = """\
if true; then batch=8; else batch=4; fi
[ $# -lt 1 ] && { echo usage; exit 1; }
if [ "$RANK" = 0 ]; then python3 -m verl.trainer.main_ppo data.train_batch_size=$batch; fi
"""
    conversion = imported("verl run.sh", run_sh=script)
    assert conversion.values["train.prompts_per_step"] == 8
    assert "both ways: line 2, `[ $# -lt 1 ]` holds; line 3," in conversion.notes[1]


def test_a_command_inside_bash_c_is_found(tmp_path):
    script = "N=4; srun --overlap bash -lc \"cd work && show n=$N 'a b'\""
    assert shown(script, tmp_path)[0] == [["n=4", "a b"]]


@pytest.mark.parametrize(
    ("script", "problem", "line"),
    [
        ("a\nb 'c\nd", "never closed", 2),
        ("if a; then\nb", "never closed", 1),
        ("a\nfi", "closes nothing", 2),
        ("$(" * 5000, "nest too deeply", None),
        ("f() { f; }; f", "nest too deeply", None),
        ("f() { local X=1; while a; do f || f; done; }; f", "nest too deeply", None),
        ("X='eval $X'; eval $X", "nest too deeply", None),
        ("X=aaaaaaaa\n" + "X=$X$X\n" * 60, "limit", None),
        ("A=(a b)\n" + 'A=("${A[@]}" "${A[@]}")\n' * 60, "limit", None),
        (
            "f0() { :; }\n"
            + "".join(f"f{n + 1}() {{ f{n}; f{n}; f{n}; f{n}; }}\n" for n in range(15))
            + "f15",
            "limit",
            None,
        ),
    ],
    ids=lambda each: str(each)[:12],
)
@pytest.mark.slow
def test_a_broken_or_endless_script_is_refused(script, problem, line, tmp_path):
    with pytest.raises(Unreadable, match=problem) as caught:
        shown(script, tmp_path)
    assert caught.value.line == line


def random_program(rng, depth=0):
    """Valid and harmless, with branches on its own variables and on $P and $Q."""

    def value():
        name = rng.choice("XYZ")
        forms = [
            "1",
            "2",
            "",
            "k=1",
            "'a b'",
            f"${name}",
            f'"${name}"',
            f"${{{name}:-3}}",
            f"${{{name}:+4}}",
            f"${{{name}-5}}",
        ]
        return "".join(rng.choices(forms, k=rng.randint(1, 2)))

    def inner():
        return random_program(rng, depth + 1)

    def condition():
        name = rng.choice("PQPQXYZ")
        forms = [f'[ "${name}" = 1 ]', f"[[ ${name} == *1* ]]", f'[ -z "${name}" ]', f'! [ "${name}" != 2 ]']
        return rng.choice(forms)

    test = rng.choice([condition(), condition(), f"{condition()} {rng.choice(['&&', '||'])} {condition()}"])
    statements = [lambda: f"{rng.choice('XYZ')}{rng.choice(['=', '=', '+='])}{value()}"] * 4 + [
        lambda: f"unset {rng.choice('XYZ')}",
        lambda: f"if {test}; then {inner()}; else {inner()}; fi",
        lambda: f"{test} {rng.choice(['&&', '||'])} {{ {inner()}; }}",
        lambda: f"if {test}; then {inner()}; elif {condition()}; then {inner()}; fi",
        lambda: f"case ${rng.choice('PX')} in 1) {inner()};; 2) {inner()};; esac",
        lambda: f"for i in $P $Q 3; do {inner()}; {test} && break; {inner()}; done",
        lambda: f"for i in 1 2; do {inner()}; {test} && continue; {inner()}; done",
        lambda: f"f{depth}() {{ {inner()}; {test} && return; {inner()}; }}; f{depth}",
        lambda: f"( {inner()} )",
    ]
    return "; ".join(rng.choice(statements[: 5 if depth > 1 else None])() for _ in range(rng.randint(1, 3)))


@pytest.mark.slow
def test_whatever_is_known_holds_on_every_path_through_bash(tmp_path):
    certain = 0
    for seed in range(150):
        script = f'X=x; Y=y; {random_program(random.Random(seed))}; show "$X" "$Y" "${{Z:-z}}" "${{X-u}}"'
        [ours], _ = shown(f"P=$(p); Q=$(q); {script}", tmp_path)
        paths = "\n".join(f"(P={p} Q={q}; {script})" for p in (0, 1, 2) for q in (0, 1))
        for theirs in shown_by_bash(paths):
            known = [
                (word, other)
                for word, other in zip(ours, theirs, strict=True)
                if not PLACEHOLDER.search(word)
            ]
            assert all(word == other for word, other in known), script
            certain += len(known)
    assert certain > 1000


NOISE = [
    *"'\"`\\$(){}[]<>|&;#=~*!-+:%/,@ \n\t\0é",
    *[
        "$(",
        "${",
        "$((",
        "))",
        "<<",
        "&&",
        "||",
        ";;",
        "\\\n",
        "[[ ",
        " ]]",
        "[@]",
        "$@",
        "${X:-",
        "X=",
        "A=(",
        "99999999999",
    ],
    *(
        f" {word} "
        for word in ("if", "then", "else", "fi", "for", "in", "do", "done", "case", "esac", "while")
    ),
    *(
        f"\n{word} "
        for word in (
            "eval",
            "source",
            "bash -c",
            "cd",
            "shift",
            "local",
            "unset",
            "exit",
            "return",
            "f()",
            "f",
        )
    ),
    *[
        "$(touch ran)",
        "`touch ran`",
        "; touch ran\n",
        " > ran ",
        "${oc.env:HOME}",
        "${data.seed}",
        "null",
        "-1",
        "1e999",
    ],
    *[
        " data.train_batch_size=",
        " data.train_files=",
        " trainer.logger=",
        " --config-name=",
        " --beta ",
        " --config ",
    ],
]
STARTS = {
    "verl": (
        "python3 -m verl.trainer.main_ppo data.seed=1 actor_rollout_ref.model.path=m trainer.nnodes=1 "
        "data.train_files=[a,b] "
    ),
    "trl": (
        "trl grpo --num_generations 4 --max_steps 10 --reward_funcs a.b --warmup_steps 0.1 "
        "--dataset_name a/b "
    ),
    "chatlearn": "python entrypoint.py grpo runtime_args.data_path=a,b runtime_args.data_ratio=[1,2] ",
}


@pytest.fixture(scope="module")
def side_effects():
    """Every start of a process and every file opened for writing, while the list holds "watch"."""
    seen = []

    def audit(event, arguments):
        if seen and (
            event.startswith(
                ("subprocess.", "os.system", "os.exec", "os.fork", "os.spawn", "os.posix_spawn", "socket.")
            )
            or (event == "open" and "w" in str(arguments[1]))
        ):
            seen.append((event, arguments))

    sys.addaudithook(audit)
    yield seen
    seen.clear()


@pytest.mark.slow
@pytest.mark.timeout(120)
def test_noise_never_crashes_hangs_or_runs_a_command(tmp_path, side_effects, rounds=800):
    import omegaconf  # noqa: F401  (importing it may write a bytecode cache)

    imported = 0
    for seed in range(rounds):
        rng = random.Random(seed)
        trainer = rng.choice(list(STARTS))
        text = "\n".join(
            [
                *rng.sample(CERTAIN[:15] + CERTAIN[-12:], 1),
                rng.choice(UNKNOWN)[0],
                STARTS[trainer] + '$X "$@"',
            ]
        )
        for _ in range(rng.randint(1, 5)):
            at = rng.randint(rng.choice([0, len(text) - 60]), len(text))
            text = text[:at] + rng.choice(NOISE) + text[at + rng.choice([0, 0, 1, 5]) :]
        (tmp_path / "script.sh").write_text(text)
        side_effects[:] = ["watch"]
        try:
            with suppress(Refusal):
                conversion = import_config(trainer, ["script.sh"])
                assert load_text(to_text(conversion), "imported").findings == [], text
                imported += 1
            assert side_effects == ["watch"], text
        finally:
            side_effects.clear()
    assert imported > rounds / 4
    assert [path.name for path in tmp_path.iterdir()] == ["script.sh"]
