package e2e

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"mesh.internal/onboarding/lab/programs"
	"mesh.internal/onboarding/lab/vectors"
)

func TestProofInspect(t *testing.T) {
	t.Parallel()
	built, err := binaries()
	programs.Check(t, err)
	azure := []string{"azure", vectors.Path(t, "azure-public-2026.attested.json"), "--roots", vectors.Path(t, "digicert-global-root-g2.pem"),
		"--intermediates", vectors.Path(t, "azure-public-2026.intermediates.pem")}
	for _, test := range []struct {
		args []string
		code int
		want string
	}{
		{[]string{"aws", vectors.Path(t, "aws-us-east-2.rsa2048")}, 0, "i-075f088c72ad3271c"},
		{[]string{"aws", vectors.Path(t, "aws-us-east-2.pkcs7-dsa"), "--json"}, 1, `"valid": false`},
		{slices.Concat(azure, []string{"--at", "2026-07-28T13:24:00Z"}), 0, "b1310a36-d400-46f6-82cb-6217df846586"},
		{slices.Concat(azure, []string{"--at", "2027-01-01T00:00:00Z"}), 1, "refused"},
		{slices.Concat(azure, []string{"--at", "yesterday"}), 2, "--at"},
	} {
		cmd := exec.CommandContext(t.Context(), built.PlaneCommand, append([]string{"proof", "inspect"}, test.args...)...)
		if out, _ := cmd.CombinedOutput(); cmd.ProcessState.ExitCode() != test.code || !strings.Contains(string(out), test.want) {
			t.Error(test.args, "gave", cmd.ProcessState, string(out))
		}
	}
}
