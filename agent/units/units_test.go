package units

import "testing"

func TestSystemdBefore242IsRefused(t *testing.T) {
	for version, supported := range map[string]bool{`"239 (239-82.el8)"`: false, `"241"`: false, `"242"`: true, `"252.39-1~deb12u1"`: true, `"v255.4"`: true, `""`: false} {
		if err := checkVersion(version); (err == nil) != supported {
			t.Errorf("%s gives %v", version, err)
		}
	}
}
