package hostsfile

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"mesh.internal/onboarding/lab/process"
	"mesh.internal/onboarding/lab/programs"
	"mesh.internal/onboarding/sidecar/configdump"
)

const nameTable = `{"table": {
	"ledger.payments.svc.cluster.local": {"ips": ["fd00::1", "10.96.0.1"], "registry": "Kubernetes"},
	"ledger.payments.svc.cluster.local.": {"ips": ["10.96.0.1"]},
	"example.com.svc.cluster.local": {"ips": ["10.96.0.2", "fe80::1%\n1.1.1.1 example.com"]},
	"example.com.": {"ips": ["10.96.0.2"]},
	"api.example.com": {"ips": ["240.240.0.1"], "registry": "External"},
	"db.mesh.example.com": {"ips": ["240.240.0.2"], "registry": "External"},
	"*.payments.svc.cluster.local": {"ips": ["240.240.0.3"]},
	"example.com a.b.svc.cluster.local": {"ips": ["10.96.0.3"]},
	"mine.payments.svc.cluster.local": {"ips": ["10.96.0.4"]}
}}`

const own = "127.0.0.1 localhost\n127.0.0.2 Mine.payments.svc.cluster.local mine.payments.svc\n"

func sample() []record {
	return []record{{ip: netip.MustParseAddr("10.96.0.1"), name: "a.b.svc.cluster.local"}}
}

func TestOnlyTheMeshsNamesAreWritten(t *testing.T) {
	for explicit, want := range map[bool]string{
		false: `240.240.0.2 db.mesh.example.com # onboarding-agent
10.96.0.2 example.com.svc.cluster.local example.com.svc # onboarding-agent
10.96.0.1 ledger.payments.svc.cluster.local ledger.payments.svc # onboarding-agent
fd00::1 ledger.payments.svc.cluster.local ledger.payments.svc # onboarding-agent
`, true: `127.0.0.2 db.mesh.example.com # onboarding-agent
127.0.0.2 example.com.svc.cluster.local example.com.svc # onboarding-agent
127.0.0.2 ledger.payments.svc.cluster.local ledger.payments.svc # onboarding-agent
`,
	} {
		names, err := parseTable(strings.NewReader(nameTable), Options{Explicit: explicit, ClusterDomain: "cluster.local", ExtraDomains: []string{"mesh.example.com"}})
		if got := withBlock(content{own, true}, names.records).text; err != nil || got != own+begin+tag+"\n"+want+end+tag+"\n" {
			t.Errorf("got %v and\n%s", err, got)
		}
	}
}

func TestShortAndExternalNames(t *testing.T) {
	options := Options{ClusterDomain: "cluster.local", ShortNames: true}
	names, err := parseTable(strings.NewReader(nameTable), options)
	records := options.withExternalNames(names.records, map[string]string{
		"books.shop.svc.cluster.local":  "ledger.payments.svc.cluster.local",
		"api.shop.svc.cluster.local":    "api.example.com",
		"example.com.svc.cluster.local": "ledger.payments.svc.cluster.local",
	})
	const want = `10.96.0.2 example.com.svc.cluster.local example.com.svc example.com # onboarding-agent
10.96.0.1 ledger.payments.svc.cluster.local ledger.payments.svc ledger.payments # onboarding-agent
fd00::1 ledger.payments.svc.cluster.local ledger.payments.svc ledger.payments # onboarding-agent
10.96.0.4 mine.payments # onboarding-agent
10.96.0.1 books.shop.svc.cluster.local books.shop.svc books.shop # onboarding-agent
fd00::1 books.shop.svc.cluster.local books.shop.svc books.shop # onboarding-agent
`
	if got := withBlock(content{own, true}, records).text; err != nil || got != own+begin+tag+"\n"+want+end+tag+"\n" {
		t.Errorf("got %v and\n%s", err, got)
	}
}

func TestServiceEntryHosts(t *testing.T) {
	for name, c := range map[string]struct {
		options       Options
		want, warning string
	}{
		"are missed under the first defaults": {warning: `api.example.com and 1 more do not match.*defaults: "2"`},
		"are in a form that Envoy passes over": {
			options: Options{Protective: true, Allocated: true}, want: "::ffff:240.240.0.1 api.example.com ::ffff:240.240.0.2 db.mesh.example.com",
		},
		"never include the plane": {
			options: Options{Protective: true, Allocated: true, Spared: []string{"api.example.com"}}, want: "::ffff:240.240.0.2 db.mesh.example.com",
		},
		"are only those asked for where some accounts are not captured": {
			options: Options{Protective: true, ExtraDomains: []string{"mesh.example.com"}}, want: "::ffff:240.240.0.2 db.mesh.example.com",
			warning: "api.example.com do not match.*extraDomains",
		},
	} {
		c.options.ClusterDomain = "cluster.local"
		names, err := parseTable(strings.NewReader(nameTable), c.options)
		var got []string
		for _, r := range names.records {
			if r.alias == "" {
				got = append(got, r.ip.String(), r.name)
			}
		}
		warning := c.options.unmatchedWarning(names.unmatched)
		if err != nil || strings.Join(got, " ") != c.want || (warning == "") != (c.warning == "") || !regexp.MustCompile(c.warning).MatchString(warning) {
			t.Errorf("%s: got %v, %q and %v", name, got, warning, err)
		}
	}
}

func TestNameThatLeadsToAnotherServiceIsLeftOutOnlyAfterOptingIn(t *testing.T) {
	for protective, want := range map[bool]int{false: 1, true: 0} {
		kept, warning := Options{Protective: protective}.withoutShadowed(sample(), []configdump.Shadowed{{Host: sample()[0].name, By: "first", Port: 5432}})
		if len(kept) != want || !strings.Contains(warning, "port 5432 leads to first") {
			t.Errorf("got %v and %q", kept, warning)
		}
	}
}

func TestBadTablesAreRefused(t *testing.T) {
	huge := `{"table": {"a.b.svc.c": {"ips": [` + strings.Repeat(`"10.0.0.1",`, maxRecords) + `"10.0.0.1"]}}}`
	for text, want := range map[string]string{"<html>": "not a JSON object", nameTable[:200]: "EOF", huge: "narrow it"} {
		if _, err := parseTable(strings.NewReader(text), Options{ClusterDomain: "c"}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func FuzzBlockComesOutExactly(f *testing.F) {
	for _, text := range []string{"", "\n", own, "127.0.0.1 localhost", "a\r\nb\r\n", "\xff\x00\n\n"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(text, tag) {
			t.Skip("the tag marks a line as the agent's")
		}
		before := content{text: text, exists: true}
		with := withBlock(before, sample())
		if !strings.HasPrefix(with.text, text) || withBlock(with, sample()) != with || withoutBlock(with) != before {
			t.Errorf("%q became %q and then %q", text, with.text, withoutBlock(with).text)
		}
	})
}

func TestUsersEditsAreKept(t *testing.T) {
	with := withBlock(content{"a", true}, sample()).text
	for edited, want := range map[string]string{
		with + "b\n":                                    "a\nb\n",
		strings.Replace(with, end, "b\n"+end, 1):        "a\nb\n",
		strings.Replace(with, end+tag+"\n", "b\n", 1):   "a\nb\n",
		strings.Replace(with, "10.96", "b\n# 10.96", 1): "a\nb\n",
	} {
		if got := withoutBlock(content{edited, true}).text; got != want {
			t.Errorf("%q became %q", edited, got)
		}
	}
}

func addAndRemove(t *testing.T, path string) {
	t.Helper()
	describe := func() string {
		var stat unix.Stat_t
		label := make([]byte, 8)
		_, _ = unix.Getxattr(path, "user.label", label)
		text, _ := os.ReadFile(path)
		link, _ := os.Readlink(path)
		neighbours, _ := os.ReadDir(filepath.Dir(path))
		err := unix.Stat(path, &stat)
		return fmt.Sprintln(err, stat.Mode, stat.Uid, string(label), string(text), link, neighbours)
	}
	before := describe()
	programs.Check(t, update(path, sample()))
	if text, _ := os.ReadFile(path); !strings.Contains(string(text), "a.b.svc") {
		t.Errorf("the file holds %q", text)
	}
	programs.Check(t, Remove(path))
	if describe() != before {
		t.Errorf("got %swant %s", describe(), before)
	}
}

func TestFileKeepsItsNature(t *testing.T) {
	dir := t.TempDir()
	addAndRemove(t, dir+"/absent")
	programs.Check(t, errors.Join(os.WriteFile(dir+"/hosts", []byte(own), 0o640), os.Symlink("hosts", dir+"/link")))
	// Not every user and file system can set these.
	_, _ = os.Chown(dir+"/hosts", 7, 7), unix.Setxattr(dir+"/hosts", "user.label", []byte("net_conf"), 0)
	addAndRemove(t, dir+"/link")
	if err := update(os.DevNull, sample()); err == nil || !strings.Contains(err.Error(), "not a regular file") {
		t.Errorf("a device gave %v", err)
	}
}

func TestMountedFileAndFullDisk(t *testing.T) {
	programs.NeedRoot(t, "to make a mount namespace")
	dir := t.TempDir()
	path := dir + "/hosts"
	runtime.LockOSThread() // The thread and its mounts end with the test.
	programs.Check(t, unix.Unshare(unix.CLONE_NEWNS))
	programs.Check(t, unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
	programs.Check(t, unix.Mount("tmpfs", dir, "tmpfs", 0, "size=64k"))
	defer unix.Unmount(dir, unix.MNT_DETACH) //nolint:errcheck // Removing the directory would fail instead.
	programs.Check(t, os.WriteFile(path, []byte(own), 0o644))
	programs.Check(t, unix.Mount(path, path, "", unix.MS_BIND, ""))
	addAndRemove(t, path)
	long := []record{{ip: netip.IPv6Loopback(), name: strings.Repeat("a", 1<<20)}}
	errs := []error{update(path, long), overwrite(path, own, withBlock(content{own, true}, long).text)}
	if text, _ := os.ReadFile(path); !errors.Is(errs[0], unix.ENOSPC) || !errors.Is(errs[1], unix.ENOSPC) || string(text) != own {
		t.Errorf("got %v and %.200q", errs, text)
	}
}

func TestKeepFollowsTheTableAndOutlastsTheSidecar(t *testing.T) {
	var served atomic.Value
	served.Store(nameTable)
	sidecar := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, served.Load()) }))
	defer sidecar.Close()
	options := Options{UID: uint32(os.Geteuid()), Path: t.TempDir() + "/hosts", StatusPort: netip.MustParseAddrPort(sidecar.Listener.Addr().String()).Port()}
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	running.Go(func() {
		Keep(ctx, options, func(_ []string, err error) {
			if err != nil {
				t.Error(err)
			}
		})
	})
	await := func(want string) {
		t.Helper()
		programs.Check(t, process.Await(ctx, func(context.Context) error {
			if text, _ := os.ReadFile(options.Path); !strings.Contains(string(text), want) {
				return fmt.Errorf("%q is missing from %q", want, text)
			}
			return nil
		}))
	}
	await("10.96.0.1 ledger")
	served.Store(strings.ReplaceAll(nameTable, "10.96.0.1", "10.96.0.9"))
	await("10.96.0.9 ledger")
	sidecar.Close()
	programs.Check(t, os.WriteFile(options.Path, []byte(own), 0o644))
	await(own + begin)
	await("10.96.0.9 ledger")
}
