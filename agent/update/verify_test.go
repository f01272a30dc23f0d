package update_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/ProtonMail/go-crypto/openpgp/packet"

	"mesh.internal/onboarding/agent/update"
	"mesh.internal/onboarding/agent/update/updatetest"
	"mesh.internal/onboarding/api/agentpackage"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

func expectRefusal(t *testing.T, what string, err error, want string) {
	t.Helper()
	if _, refused := errors.AsType[update.Refusal](err); want == "" && err != nil || want != "" && (!refused || !strings.Contains(err.Error(), want)) {
		t.Errorf("%s: got %v, want a refusal with %q", what, err, want)
	}
}

func TestOnlyWhatATrustedKeyHasSignedIsAccepted(t *testing.T) {
	held, stranger := updatetest.NewKey(t), updatetest.NewKey(t)
	system, name := updatetest.NewSystem(t, "1.0.0", held), updatetest.Name("1.1.0")
	arm := agentpackage.Name{Version: "1.1.0", Architecture: "arm64", Format: "deb"}
	type release = onboardingv1.AgentRelease
	edited := func(r *release, edit func(*release)) *release { edit(r); return r }
	successor := updatetest.NewKey(t).SignedBy(held)
	forged := updatetest.NewKey(t)
	identity := forged.Identities["releases"]
	identity.Signatures = append(identity.Signatures, successor.Identities["releases"].Signatures[1])
	for what, test := range map[string]struct {
		release *release
		want    string
	}{
		"a signed release":                  {held.Release(name, arm), ""},
		"one that comes with no key":        {edited(held.Release(name), func(r *release) { r.Key = nil }), ""},
		"a new key that the held one signs": {successor.Release(name), ""},
		"no signature":                      {edited(held.Release(name), func(r *release) { r.Signature = nil }), "is not signed"},
		"another key":                       {stranger.Release(name), "a key that the host does not hold"},
		"a key that a stranger signs":       {updatetest.NewKey(t).SignedBy(stranger).Release(name), "a key that the host does not hold"},
		"a certification of another key":    {forged.Release(name), "a key that the host does not hold"},
		"another key beside a signed one":   {edited(stranger.Release(name), func(r *release) { r.Key = append([]byte(successor.Public()+"\n"), r.Key...) }), "does not hold"},
		"other checksums":                   {edited(held.Release(arm), func(r *release) { r.Checksums, r.Sha256 = stranger.Release(name).Checksums, updatetest.Digest(name) }), "is not valid"},
		"a signature cut short":             {edited(held.Release(name), func(r *release) { r.Signature = r.Signature[:100] }), "is not valid"},
		"another package":                   {edited(held.Release(name), func(r *release) { r.Sha256 = strings.Repeat("0", 64) }), "cut short or altered"},
		"another architecture":              {held.Release(arm, name), "another architecture"},
		"an old version under this name":    {held.Release(updatetest.Name("0.9.0")), "0.9.0"},
		"a huge key":                        {edited(held.Release(name), func(r *release) { r.Key = bytes.Repeat([]byte{'x'}, 17<<10) }), "larger than 16 KiB"},
		"a huge package":                    {edited(held.Release(name), func(r *release) { r.Size = 1 << 40 }), "larger than 128 MiB"},
	} {
		expectRefusal(t, what, system.Verify(name, test.release), test.want)
	}
}

func TestKeyThatTheOwnerHasTakenAwayIsNotTrusted(t *testing.T) {
	old, name := updatetest.NewKey(t), updatetest.Name("1.1.0")
	current := updatetest.NewKey(t).SignedBy(old)
	// The two keys have signed each other, and the plane still has the old one as it was.
	byOld, byNext := old.SignedBy(current).Release(name), updatetest.NewKey(t).SignedBy(old).Release(name)
	system := updatetest.NewSystem(t, "1.0.0", current)
	updatetest.Write(t, system, update.KeysDir+"/as-it-came.asc", old.Public())
	expectRefusal(t, "a deleted key that an earlier one has signed", system.Verify(name, byNext), "does not hold")
	updatetest.Check(t, old.RevokeKey(packet.KeyCompromised, "", nil))
	updatetest.Write(t, system, update.KeysDir+"/old.asc", old.Public())
	expectRefusal(t, "a revoked key", system.Verify(name, byOld), "revoked")

	dir := string(system) + update.KeysDir
	updatetest.Check(t, errors.Join(os.Remove(dir+"/old.asc"), os.Remove(dir+"/as-it-came.asc"), os.Rename(dir+"/first.asc", dir+"/first.asc.off")))
	expectRefusal(t, "a renamed key", system.Verify(name, current.Release(name)), "holds no release key")
}

func TestKeyFilesAsPeopleSaveThem(t *testing.T) {
	key, name := updatetest.NewKey(t), updatetest.Name("1.1.0")
	text := key.Public()
	for what, test := range map[string]struct{ text, want string }{
		"CRLF and a byte order mark": {"\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"), ""},
		"a note above it":            {"The release key\n\n" + text + "\n\n", ""},
		"after another key":          {updatetest.NewKey(t).Public() + "\n" + text, ""},
		"cut short":                  {text[:len(text)/2], "first.asc is not a key"},
	} {
		system := updatetest.NewSystem(t, "1.0.0", key)
		updatetest.Write(t, system, update.KeysDir+"/first.asc", test.text)
		expectRefusal(t, what, system.Verify(name, key.Release(name)), test.want)
	}
}

func TestNoVersionBelowTheFloor(t *testing.T) {
	system := updatetest.NewSystem(t, "1.10.0", updatetest.NewKey(t))
	for _, test := range []struct{ version, minimum, want string }{
		{"1.10.0", "", ""}, {"1.11.0~rc1", "", ""}, {"1.9.0", "", "first installed"}, {"1.10.0~rc1", "", "too old"},
		{"1.9.0", "v1.9.0-rc1", ""}, {"1.10.0", "1.10.1", "its updates.minimumVersion"},
	} {
		expectRefusal(t, test.version+" with minimum "+test.minimum, system.CheckVersion(test.version, test.minimum), test.want)
	}
	updatetest.Write(t, system, "/var/lib/onboarding-updater/first-package", "")
	expectRefusal(t, "a lost record", system.CheckVersion("2.0.0", ""), "set updates.minimumVersion")
}

func TestDownloadThatIsNotWhatWasSignedLeavesNothing(t *testing.T) {
	key, name := updatetest.NewKey(t), updatetest.Name("1.1.0")
	store := update.Store{System: updatetest.NewSystem(t, "1.0.0", key), Dir: t.TempDir()}
	for _, content := range []string{name.String()[:10], strings.ToUpper(name.String())} {
		err := store.Add(t.Context(), name, key.Release(name), func(context.Context, string, int64) (io.ReadCloser, error) {
			return io.NopCloser(strings.NewReader(content)), nil
		})
		expectRefusal(t, content, err, "cut short or altered")
		if left, _ := os.ReadDir(store.Dir); len(left) > 0 {
			t.Errorf("the store holds %v", left)
		}
	}
}
