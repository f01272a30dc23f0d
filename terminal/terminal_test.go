package terminal

import (
	"errors"
	"io"
	"strings"
	"testing"
)

func TestTextCannotSteerTheTerminal(t *testing.T) {
	const text, want = "a\x1b[2J\r\u009b\u202e\aé\tb\n", "a [2J    é\tb\n"
	var out strings.Builder
	writer := Escaping(&out)
	// A character may be split between two writes.
	_, first := io.WriteString(writer, text[:7])
	_, second := io.WriteString(writer, text[7:])
	if err := errors.Join(first, second, writer.Close()); err != nil || out.String() != want || EscapeLines(text) != want || strings.ContainsAny(Escape(text), "\t\n\x1b") {
		t.Errorf("it became %q, %q and %q: %v", out.String(), EscapeLines(text), Escape(text), err)
	}
}

func TestTableFitsTheScreen(t *testing.T) {
	rows := [][]string{{"HOST", "STATE", "REASON"}, {"shop/ledger-1", "", "the probe fails with a status of 503 from the application"}}
	for width, want := range map[int]string{
		0:  "HOST           STATE  REASON\nshop/ledger-1  -      the probe fails with a status of 503 from the application\n",
		60: "HOST           STATE  REASON\nshop/ledger-1  -      the probe fails with a status of 503\n                      from the application\n",
		26: "HOST    shop/ledger-1\nSTATE   -\nREASON  the probe fails\n    with a status of 503\n    from the application\n",
	} {
		var out strings.Builder
		(Screen{Writer: &out, Width: width}).Table(rows)
		if out.String() != want {
			t.Errorf("in %d columns it is:\n%s", width, &out)
		}
	}
}
