"""Settings as a form, checked on every keystroke."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from textual import events
from textual.containers import Horizontal, Vertical
from textual.widget import Widget

from rltui.drawing import settings
from rltui.drawing.lines import Line, joined, spread, wrap
from rltui.drawing.plan import command_rows, count
from rltui.drawing.status import crumbs
from rltui.hosts.base import LoginNeeded
from rltui.screens import editor_dialogs, run_actions
from rltui.screens.check_panels import CheckPanels, preview_lines
from rltui.screens.dialogs import Reader
from rltui.screens.page import HELP, Page
from rltui.screens.targets import ask_for_target
from rltui.screens.trial import try_config
from rltui.state.checking import LiveCheck
from rltui.state.editing import Editing, choices_of
from rltui.state.external_editor import edit_externally, editor_command
from rltui.state.form import Form, describe_section
from rltui.text import plural
from rltui.widgets.form_view import FormView
from rltui.widgets.keys import key
from rltui.widgets.panel import Panel, Picture
from rltui.widgets.text_box import PopUpBox
from rltui_engine.config.loading import Draft
from rltui_engine.config.schema import SETTINGS, Purpose
from rltui_engine.findings import Refusal
from rltui_engine.machine.hardware import Hardware


class Editor(Page):
    AUTO_FOCUS = "#settings"
    ASKS_TO_QUIT = True
    BINDINGS = [
        key("ctrl+r", "launch", "launch", "Launch; errors block it, warnings don't"),
        key("ctrl+g", "fix", "fix", "Apply the fix"),
        key("ctrl+n", "next_finding", "next finding", "Go to the next setting with a finding"),
        key("enter", "enter", "edit", "Edit this value or open this section; or just type"),
        key("left", "choose(-1)", "", "Step through a setting's choices", shown_as="←→"),
        key("right", "choose(1)"),
        key("delete,backspace", "reset", "", "Put this value back as it was"),
        key("slash", "search", "search", "Search all settings"),
        key("ctrl+f", "search"),
        key("ctrl+t", "toggle_all", "all", "Show all settings, or the common ones"),
        key("ctrl+z", "undo", "undo", "Undo"),
        key("ctrl+y", "redo", "", "Redo"),
        key("ctrl+s", "save", "save", "Save as a preset"),
        key("f7", "sweep", "sweep", "Launch a run for each of several values, in turn, and compare them"),
        key("ctrl+o", "external", "$EDITOR", "Edit as YAML in $EDITOR"),
        key("ctrl+w", "hardware", "hardware", "Plan for other hardware"),
        key("ctrl+e", "target", "target", "Choose the machine to check and launch on"),
        key("ctrl+k", "preview", "prompts", "Read the first prompts as the model sees them"),
        key("ctrl+l", "command", "", "Show and copy the command line"),
        key("f5", "recheck", "", "Check again, after a file has changed or to log in"),
        key("f6", "trial", "trial", "Rehearse the fullest step: memory, time and the rollout gap"),
        key("ctrl+q", "quit", "", "Quit"),
        HELP,
        key("escape", "back", "back", "Go back"),
    ]
    LEGEND = [
        [
            ("      • ", "accent"),
            (" changed    ", "dim"),
            ("auto → 4", "teal"),
            (" what auto comes to", "dim"),
        ],
    ]

    def __init__(self, draft: Draft, hardware: Hardware | None = None, clone_of: str = "") -> None:
        super().__init__()
        self.editing = Editing(draft, draft.config if clone_of else None)
        self.clone_of, self.planned = clone_of, hardware
        data = draft.config.data
        self.purpose: Purpose = "generate" if data.eval and not data.train else "train"
        self.form = Form()
        self.view = FormView(self._row, self._end_typing)
        self.search = PopUpBox("search", self.view.rows, "search all settings")
        self.panels = CheckPanels(self, self.editing, self._checked)

    @property
    def check(self) -> LiveCheck:
        return self.panels.check

    @property
    def row(self) -> str:
        return self.view.rows.current or ""

    def header(self, width: int) -> Line:
        changed, hardware = len(self.editing.changes), self.check.report.hardware
        name = f"a copy of {self.clone_of}" if self.clone_of else self.editing.source
        where = [("planning for ", "warn")] if self.planned else [(f"{self.check.host.name} ", "bold")]
        machine = [*where, (hardware.label if hardware else "", "warn" if self.planned else "dim")]
        changes = [(plural(changed, "change"), "accent")] if changed else []
        return spread(crumbs(name), joined([changes, machine]), width)

    def body(self) -> Iterable[Widget]:
        self._start_check()
        left = Vertical(self.view, self.search, Panel(self._help, "help"), self.panels.compact())
        return [Horizontal(left, self.panels.side())]

    def on_mount(self) -> None:
        self.watch(self.search, "value", self._search_for, init=False)
        self.watch(self.view.field, "value", self._value_typed, init=False)
        self.changed()
        self.view.rows.move_to(1)

    def _start_check(self) -> None:
        self.panels.check = LiveCheck(self.app.target, self.planned, self.purpose)

    def changed(self) -> None:
        """Checks the draft again, but fetches and uploads nothing for a path that is half typed."""
        typing = self.view.typing
        self.panels.recheck(gather=not (typing and SETTINGS[typing].kind == "text"))

    def _checked(self) -> None:
        flagged = [key for each in self.check.report.findings if each.severity != "note" for key in each.keys]
        rows = self.form.rows([*self.editing.changes, *flagged])
        shown = (
            f"matching {self.form.search}" if self.form.search else "all" if self.form.shows_all else "common"
        )
        self.view.rows.empty = "No setting matches."
        self.view.show(rows, joined([[("Settings", "bold")], [(shown, "dim")]]))
        self.redraw()

    def _row(self, row: str, width: int) -> Line:
        if row in SETTINGS:
            return settings.setting_row(row, self.editing, self.check.report, width, row == self.view.typing)
        return settings.heading_row(row, self.form, width)

    def _help(self, width: int, height: int) -> Picture:
        if self.row in SETTINGS:
            lines = settings.setting_help(self.row, self.check.report, width)
            return Picture(lines, [(self.row, "bold")], settings.setting_facts(self.row))
        return Picture(wrap(describe_section(self.row), width) if self.row else [], [(self.row, "bold")])

    # Typing

    def on_key(self, event: events.Key) -> None:
        """Starts a value with what is typed on a setting, or goes to the choice with that initial."""
        character = (event.character or "").strip() if event.is_printable else ""
        if character and self.focused is self.view.rows and self.row in SETTINGS:
            event.stop()
            if choices_of(SETTINGS[self.row]):
                self._edit(lambda: self.editing.choose_by_letter(self.row, character))
            else:
                self.view.open_field(self.row, "")
                self.view.field.insert_text_at_cursor(character)

    def on_paste(self, event: events.Paste) -> None:
        if self.focused is self.view.rows and self.row in SETTINGS:
            self._edit(lambda: self.editing.apply([f"{self.row}={event.text.strip()}"]))

    def _search_for(self, text: str) -> None:
        if text != self.form.search:
            self.form.search = text
            self._checked()
            self.view.rows.select(self.form.best_match())

    def _value_typed(self, text: str) -> None:
        if self.view.typing:
            self.editing.type(self.view.typing, text)
            self.changed()

    def _end_typing(self) -> None:
        self.search.close()
        if self.view.typing:
            self.view.close_field()
            self.editing.end_typing()
            self.changed()

    def _edit(self, change: Callable[[], object]) -> None:
        self._end_typing()
        change()
        self.changed()

    def on_descendant_focus(self) -> None:
        if not isinstance(self.focused, PopUpBox):
            self._end_typing()

    def on_rows_chosen(self) -> None:
        self._end_typing() if self.view.typing else self.action_enter()

    def action_enter(self) -> None:
        row = self.row
        if row not in SETTINGS:
            self._edit(lambda: self.form.toggle(row))
        elif choices_of(SETTINGS[row]) and not SETTINGS[row].names_code:
            self.action_choose(1)
        elif (text := self.editing.text(row)).isprintable():
            self.view.open_field(row, "" if text in SETTINGS[row].choices else text)
            self.redraw()
        else:
            self.say("This value has several lines. Edit it with ^o, or type over it.")

    def action_choose(self, by: int) -> None:
        if self.row in SETTINGS:
            self._edit(lambda: self.editing.step_choice(self.row, by))
        elif (self.row in self.form.opened) != (by > 0):
            self.action_enter()

    def action_back(self) -> None:
        if self.view.typing:
            self.editing.cancel_typing()
            self._end_typing()
        elif self.form.search or self.focused is self.search:
            self.form.pinned.add(self.row)
            self.form.search = ""
            self._edit(lambda: None)
        else:
            self._leave(self.app.go_back)

    # Commands

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "next_finding":
            return any(key in SETTINGS for each in self.check.report.findings for key in each.keys)
        return bool(self.check.report.fix) or not self.check.fix_is_known if action == "fix" else True

    def action_reset(self) -> None:
        if self.row in SETTINGS:
            self._edit(lambda: self.editing.reset(self.row))

    def action_undo(self) -> None:
        self._edit(self.editing.undo)

    def action_redo(self) -> None:
        self._edit(self.editing.redo)

    def action_toggle_all(self) -> None:
        self._edit(self.form.toggle_all)

    def action_search(self) -> None:
        self._end_typing()
        self.search.value = ""
        self.search.open()

    def action_next_finding(self) -> None:
        self._end_typing()
        if found := self.check.next_key(self.row):
            self.form.search = ""
            self.form.pinned.add(found)
            self._checked()
            self.view.rows.select(found)

    def action_fix(self) -> None:
        def found(fix: list[str] | None) -> None:
            if fix:
                self._apply(fix)
            else:
                self.say(
                    "No fix passes the whole check. ^n goes to the setting, and del resets it.", "warning"
                )

        self._end_typing()
        self.panels.when_fix_is_known(found)

    def action_launch(self) -> None:
        self._end_typing()
        if self.purpose == "generate":
            self.say(
                "This config has no training data. ^l gives the `rltui generate` command for it.", "warning"
            )
        elif self.planned:
            self._plan_for(None)
            self.say(f"That was a plan. This is the check on {self.app.target.name}; ^r launches there.")
        elif self.check.blocks_launch:
            self.say(
                f"Not launched: {plural(count(self.check.report, 'error'), 'error')} to mend first.",
                "warning",
            )
            self.action_next_finding()
        else:
            run_actions.launch(self, self.editing.draft, self.editing.mark_kept, self._refused)

    def action_sweep(self) -> None:
        self._end_typing()
        if self.planned or self.purpose == "generate":
            self.say("A sweep needs a config that trains, and a real machine.", "warning")
        else:
            swept = self.row if self.row in SETTINGS else "train.lr"
            start = f"{swept}={self.editing.text(swept)},"
            run_actions.ask_to_sweep(self, self.editing.draft, start, self.editing.mark_kept)

    def action_trial(self) -> None:
        self._end_typing()
        if self.planned or self.purpose == "generate" or self.check.blocks_launch:
            self.say("A trial needs a config that trains, and passes the check on a real machine.", "warning")
        else:
            try_config(self, self.editing.draft, lambda: self.check.report, self._apply)

    def _apply(self, fix: list[str]) -> None:
        self._edit(lambda: self.editing.apply(fix))

    def _refused(self, refusal: Refusal) -> None:
        self.say(refusal.findings[0].message, "error")
        self.action_recheck()

    def action_recheck(self) -> None:
        if isinstance(self.check.problem, LoginNeeded):
            self.with_terminal(self.check.host.log_in)
        self._edit(self.check.forget_facts)

    def _plan_for(self, hardware: Hardware | None) -> None:
        self.planned = hardware
        self._edit(self._start_check)

    def action_hardware(self) -> None:
        editor_dialogs.ask_for_hardware(self, self._plan_for)

    def action_target(self) -> None:
        ask_for_target(self, lambda: self._plan_for(None))

    def action_save(self) -> None:
        self._end_typing()
        editor_dialogs.ask_to_save(self, self.editing, self._saved)

    def _saved(self) -> None:
        self.clone_of = ""
        self.changed()

    def action_external(self) -> None:
        self._edit(lambda: self.with_terminal(lambda: edit_externally(self.editing, editor_command())))

    def action_preview(self) -> None:
        self.app.push_screen(
            Reader("Prompts, as the model sees them", lambda w: preview_lines(self.check, w, 3))
        )

    def action_command(self) -> None:
        command = self.panels.command()
        self.app.copy_to_clipboard(command)
        self.app.push_screen(
            Reader("Copied, if the terminal allows it", lambda width: command_rows(command, width))
        )

    def action_quit(self) -> None:
        self._leave(self.app.exit)

    def _leave(self, leave: Callable[[], None]) -> None:
        self._end_typing()
        editor_dialogs.ask_to_leave(self, self.editing, leave)
