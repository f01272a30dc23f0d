package main

import (
	"crypto/x509"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// digestOf builds an image of small files, which were saved with some mode at some time.
func digestOf(t *testing.T, plane string, mode os.FileMode, saved time.Time) string {
	dir := t.TempDir()
	for name, content := range map[string]string{"plane": plane, "onboarding-agent_1_amd64.deb": "deb", "onboarding-agent_1_amd64.rpm": "rpm"} {
		path := filepath.Join(dir, name)
		if err := os.WriteFile(path, []byte(content), mode); err != nil {
			t.Fatal(err)
		}
		if err := os.Chtimes(path, saved, saved); err != nil {
			t.Fatal(err)
		}
	}
	if err := run([]string{"build", dir + "/image", "v1", dir, "amd64=" + dir + "/plane"}); err != nil {
		t.Fatal(err)
	}
	index, err := os.ReadFile(dir + "/image/index.json")
	if err != nil {
		t.Fatal(err)
	}
	return string(index)
}

func TestOnlyTheContentOfItsFilesChangesTheImage(t *testing.T) {
	first := digestOf(t, "plane", 0o755, time.Now())
	if again := digestOf(t, "plane", 0o600, time.Unix(1e9, 0)); again != first {
		t.Errorf("the same files gave\n%s\nand\n%s", first, again)
	}
	if digestOf(t, "another plane", 0o755, time.Now()) == first {
		t.Error("another plane gave the same image")
	}
}

func TestImageHasPublicRoots(t *testing.T) {
	roots := publicRoots()
	if n := strings.Count(string(roots), "BEGIN CERTIFICATE"); n < 50 || !x509.NewCertPool().AppendCertsFromPEM(roots) {
		t.Errorf("the image has %d roots, or they cannot be read", n)
	}
}

func TestBadInputNamesTheFix(t *testing.T) {
	empty := t.TempDir()
	for want, args := range map[string][]string{
		"run `make packages` first": {"build", empty, "v1", empty, "amd64=plane"},
		"run `make image` first":    {"push", empty, "registry.invalid/plane:1"},
		"IMAGE is not set":          {"push", empty, ""},
		"name a registry and a tag": {"push", empty, "plane"},
	} {
		if err := run(args); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", args, err, want)
		}
	}
}
