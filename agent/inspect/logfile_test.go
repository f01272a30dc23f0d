package inspect

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestLinesAreChosenByWriterTimeAndNumber(t *testing.T) {
	const early, agent, late, continued = "2026-01-01T10:00:00.1Z\tinfo\tearly\n", "time=2026-01-01T10:30:00Z msg=agent\n", "[2026-01-01T12:00:00.000Z] \"GET /\"\n", "  more of it\n"
	eleven := time.Date(2026, 1, 1, 11, 0, 0, 0, time.UTC)
	for _, c := range []struct {
		wanted  span
		ofAgent bool
		want    string
	}{
		{span{tail: 10}, false, early + late + continued},
		{span{tail: 10}, true, agent},
		{span{tail: 1}, false, continued},
		{span{tail: 0}, false, ""},
		{span{tail: 10, since: eleven}, false, late + continued},
		{span{tail: 10, since: eleven}, true, ""},
	} {
		if got := string(choose([]byte(early+agent+late+continued), c.wanted, c.ofAgent)); got != c.want {
			t.Errorf("%+v gave %q", c, got)
		}
	}
}

func TestOnlyWholeLinesAreReadAlsoAfterRotation(t *testing.T) {
	path, offset := filepath.Join(t.TempDir(), "log"), int64(0)
	for _, step := range [][2]string{
		{"one\ntw", "one\n"}, {"one\ntwo\n", "two\n"}, {"new\n", "new\n"}, {strings.Repeat("x", maxRead+10) + "\nend\n", "end\n"},
	} {
		if err := os.WriteFile(path, []byte(step[0]), 0o600); err != nil {
			t.Fatal(err)
		}
		file, err := os.Open(path)
		if err != nil {
			t.Fatal(err)
		}
		var text []byte
		text, offset, err = readLines(file, offset)
		file.Close()
		if err != nil || string(text) != step[1] {
			t.Errorf("got %.40q, want %q: %v", text, step[1], err)
		}
	}
}
