package yamlslip

import (
	"strings"
	"testing"
)

func TestFindNamesTheLineAndTheCharacter(t *testing.T) {
	for text, want := range map[string]string{
		"a:\n\tb: c":          "line 2 has a tab",
		"a:\n- \tb: c":        "line 2 has a tab",
		"a:\u00a0b":           "line 1 has a no-break space (U+00A0)",
		"a:\n\u202f b: c":     "line 2 has a no-break space (U+202F)",
		"a: b\u00a0c":         "",
		"a: b\n\t# a comment": "",
		"{\n\t\"a\": 1,\n}":   "",
	} {
		if got := Find(text); !strings.HasPrefix(got, want) || want == "" && got != "" {
			t.Errorf("%q gave %q, want %q", text, got, want)
		}
	}
}
