package doctor

import "testing"

func TestSELinuxLabels(t *testing.T) {
	for label, good := range map[string]bool{
		"system_u:object_r:bin_t:s0":             true,
		"system_u:object_r:onboarding_exec_t:s0": true,
		"unconfined_u:object_r:user_home_t:s0":   false,
		"":                                       false,
	} {
		if message, fix := judgeLabel("/usr/bin/onboarding-agent", label); (message == "" && fix == "") != good {
			t.Errorf("%q gives %q and %q", label, message, fix)
		}
	}
}
