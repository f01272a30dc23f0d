package state_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"testing"

	"mesh.internal/onboarding/agent/state"
)

// The files in testdata are as a released agent wrote them. They must open for ever. Their key is all zeros.
func TestFormatOneOpensWhole(t *testing.T) {
	old, rewritten := state.Dir("testdata/format1"), state.Dir(t.TempDir())
	identity, identityErr := old.Identity()
	boot, bootErr := old.Boot()
	cordons, cordonsErr := old.Cordons()
	for _, err := range []error{identityErr, bootErr, cordonsErr, rewritten.SaveIdentity(identity), rewritten.SaveBoot(boot), rewritten.SaveCordons(cordons)} {
		if err != nil {
			t.Fatal(err)
		}
	}
	for _, name := range []string{"identity.json", "boot.json", "cordons.json"} {
		want, _ := os.ReadFile(filepath.Join(string(old), name))
		got, _ := os.ReadFile(filepath.Join(string(rewritten), name))
		if info, err := os.Stat(filepath.Join(string(rewritten), name)); err != nil || info.Mode() != 0o600 || len(want) == 0 || !reflect.DeepEqual(decode(got), decode(want)) {
			t.Errorf("%s came back as %s (%v)", name, got, err)
		}
	}
}

func decode(text []byte) (value any) {
	_ = json.Unmarshal(text, &value)
	return value
}
