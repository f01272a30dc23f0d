package bootfiles

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"mesh.internal/onboarding/lab/programs"
)

// pilot-agent would use any certificate that it finds, and never its token.
func TestOnlyACertificateOfUseOutlastsAStart(t *testing.T) {
	m, retired := newMesh(t), newMesh(t)
	for name, c := range map[string]struct {
		store   func(Files)
		problem string
	}{
		"a good one":             {func(f Files) { m.issue(f, "web", time.Hour) }, ""},
		"one ahead of the clock": {func(f Files) { m.issue(f, "web", 48*time.Hour) }, ""},
		"none":                   {func(Files) {}, "istiod has not issued"},
		"an expired one":         {func(f Files) { m.issue(f, "web", -time.Hour) }, "expired"},
		"another account's":      {func(f Files) { m.issue(f, "db", time.Hour) }, "sa/db"},
		"a retired root's":       {func(f Files) { retired.issue(f, "web", time.Hour) }, "does not chain"},
		"a link to a good one": {func(f Files) {
			m.issue(f, "web", time.Hour)
			programs.Check(t, errors.Join(os.Rename(f.path(certsDir, keyName), f.path("other")), os.Symlink(f.path("other"), f.path(certsDir, keyName))))
		}, "has not issued"},
	} {
		f := m.prepare(m.newFiles())
		c.store(f)
		if _, err := f.Certificate(m.config); (err == nil) != (c.problem == "") || !strings.Contains(fmt.Sprint(err), c.problem) {
			t.Errorf("%s: got %v, want %q", name, err, c.problem)
		}
		if _, err := os.Lstat(m.prepare(f).path(certsDir, keyName)); (err == nil) != (c.problem == "") {
			t.Errorf("%s: after a start its key gives %v", name, err)
		}
	}
}

func TestNewSidecarInheritsTheLongestCertificateOfItsIdentity(t *testing.T) {
	for slot, othersStay := range map[uint8]bool{0: false, 3: true} {
		m := newMesh(t)
		f := m.prepare(m.newFiles())
		own, good, foreign := m.prepare(f.InSlot(slot)), m.prepare(f.InSlot(1)), m.prepare(f.InSlot(2))
		m.issue(own, "web", time.Hour)
		m.issue(good, "web", 2*time.Hour)
		m.issue(foreign, "db", 3*time.Hour)
		if got, err := m.prepare(own).Certificate(m.config); err != nil || time.Until(got.ExpiresAt).Round(time.Hour) != 2*time.Hour {
			t.Errorf("in slot %d the certificate lasts until %s: %v", slot, got.ExpiresAt, err)
		}
		for _, other := range []Files{good, foreign} {
			if _, err := os.Lstat(other.path(certsDir, keyName)); (err == nil) != othersStay {
				t.Errorf("after a start in slot %d the key in %s gives %v", slot, other.dir, err)
			}
		}
	}
}

func TestWhatTheCertificatesFileSaysOfARunningSidecar(t *testing.T) {
	m, retired := newMesh(t), newMesh(t)
	for name, c := range map[string]struct {
		issuer mesh
		// These are ages.
		sidecar, certificate, roots time.Duration
		problem                     string
	}{
		"a certificate of its own":                {m, time.Minute, time.Second, time.Hour, ""},
		"one from before its start":               {m, time.Second, time.Minute, time.Hour, "has not issued"},
		"that, when the clock may have stepped":   {m, clockStepAge, time.Hour, time.Hour, ""},
		"one from before the roots changed":       {retired, time.Hour, time.Minute, time.Second, "has been retired"},
		"one that a restart would only get again": {retired, time.Hour, time.Second, time.Minute, "does not chain"},
	} {
		f, now := m.prepare(m.newFiles()), time.Now()
		c.issuer.issue(f, "web", time.Hour)
		programs.Check(t, errors.Join(f.Supply(m.config, ""),
			os.Chtimes(f.path(rootsFile), now, now.Add(-c.roots)), os.Chtimes(f.path(certsDir, chainName), now, now.Add(-c.certificate))))
		w := watcher{Files: f, Watched: Watched{Config: m.config, Started: now.Add(-c.sidecar)}}
		if err := w.refresh(); (err == nil) != (c.problem == "") || !strings.Contains(fmt.Sprint(err), c.problem) {
			t.Errorf("%s: got %v, want %q", name, err, c.problem)
		}
		programs.Check(t, f.writeOutput(chainName, []byte("-----BEGIN")))
		if err := w.refresh(); (err == nil) != (c.problem == "") {
			t.Errorf("%s, and then half a renewal: got %v", name, err)
		}
	}
}
