package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/chromedp/chromedp/kb"
	"sigs.k8s.io/controller-runtime/pkg/client"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/lab"
	"mesh.internal/onboarding/lab/browser"
	"mesh.internal/onboarding/lab/process"
	"mesh.internal/onboarding/plane/authority"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/enroll/token"
)

// dashboard is a user's, open in a browser.
type dashboard struct {
	browser.Tab
	t       *testing.T
	command *process.Process
	url     string
}

func openDashboard(t *testing.T, m *lab.Mesh, tab browser.Tab, user lab.User) dashboard {
	d := dashboard{Tab: tab, t: t, command: user.Start("dashboard", "--no-browser")}
	awaitLogged(m, d.command, "Ctrl-C")
	d.url = regexp.MustCompile(`http://\S+`).FindString(d.command.Log())
	d.Visit(d.url)
	return d
}

// activate follows a link or presses a button, by keyboard.
func (d dashboard) activate(text string) {
	d.t.Helper()
	d.TabTo(text)
	d.Press(kb.Enter)
}

// confirm presses a button, and then the one of the same name in the dialog that it opens.
func (d dashboard) confirm(label string, outcome ...string) {
	d.t.Helper()
	d.activate(label)
	d.Await("dialog[open]", "Cancel")
	d.activate(label)
	d.Await("dialog[open]", outcome...)
}

func (d dashboard) typeSearch(text string) {
	d.t.Helper()
	// A real keyboard's "/" only moves the focus. Chromium's remote control types it as well.
	d.Press("/" + kb.Backspace + text)
}

// search opens the page of the first host that matches a text.
func (d dashboard) search(text, host string) {
	d.t.Helper()
	d.typeSearch(text)
	d.Await("main", "1 host with “"+text+"”", host)
	d.Press(kb.Enter + kb.Enter)
	d.Await("h1", host)
}

// look checks that the page fits a narrow window and a wide one. With ONBOARDING_LAB_SCREENSHOTS it leaves pictures in that directory.
func (d dashboard) look(name string) {
	d.t.Helper()
	grounds := map[string]bool{}
	for _, view := range []struct {
		width  int64
		scheme string
	}{{360, "dark"}, {1200, "dark"}, {360, "light"}, {1200, "light"}} {
		d.Resize(view.width, view.scheme)
		if width := browser.Eval[int64](d.Tab, "document.documentElement.scrollWidth"); width > view.width {
			d.t.Errorf("%s is %d pixels wide in a window of %d", name, width, view.width)
		}
		grounds[browser.Eval[string](d.Tab, "getComputedStyle(document.body).backgroundColor")] = true
		if dir := os.Getenv("ONBOARDING_LAB_SCREENSHOTS"); dir != "" {
			if err := os.WriteFile(filepath.Join(dir, fmt.Sprintf("%s-%d-%s.png", name, view.width, view.scheme)), d.Screenshot(), 0o644); err != nil {
				d.t.Error(err)
			}
		}
	}
	if len(grounds) != 2 {
		d.t.Errorf("in light and dark, %s has the backgrounds %v", name, grounds)
	}
}

func TestDashboardDoesItsJobsByKeyboard(t *testing.T) {
	m := newMesh(t)
	plane := m.StartPlane(lab.PlaneOptions{Flags: []string{"--propagation-delay=1s"}, SidecarDir: sidecarDir(t, m, map[string]string{oldVersion: realSidecar, goodVersion: realSidecar})})
	d := openDashboard(t, m, browser.Open(t), plane.AddUser("operator", "operator"))
	d.Await("main", "No host has joined yet", "There is no WorkloadGroup")
	d.look("empty")
	d.activate("Hosts")
	d.Await("main", "No host matches")
	d.look("empty-hosts")

	m.AddGroup("ledger", lab.Proxyless, m.EchoProbe())
	m.AddGroup("web", lab.Proxyless)
	d.activate("Fleet")
	d.Await("main", m.Namespace+"/ledger")
	d.confirm("Make a join line", "On a bare host")
	d.look("join-line")
	short, _, _ := strings.Cut(strings.TrimPrefix(browser.Eval[string](d.Tab, "document.querySelector('textarea').value"), "(t="), ";")
	whole, err := token.Complete(authority.Advertisement{Endpoint: plane.Endpoint, TrustBundle: []byte(plane.TrustBundle())}, short)
	m.Check(err)
	d.Press(kb.Escape)
	host := m.StartHost(lab.HostOptions{Token: whole})
	server, fakes := host.Serve(), plane.JoinFakes("web", 1, 30)
	before := host.AwaitServing()
	d.Await("main", "All 31 hosts are serving", "sidecar "+oldVersion)
	d.look("healthy")

	d.search(host.Address, before.Host)
	d.Await("main", "certificate", "valid until", "linked to the plane")
	d.activate("Sidecar")
	appendToLog(m, host, `<img src=x onerror="window.ran = true"> in a log`+"\n")
	d.Await("pre", `<img src=x onerror="window.ran = true"> in a log`)
	d.look("healthy-host")

	// Enter alone, as when a key is held, confirms nothing.
	d.activate("Cordon")
	d.Await("dialog[open]", "Cordon "+m.Namespace+"/"+before.Host+"?")
	d.look("confirm")
	d.Press(kb.Enter)
	// A browser reports the closing of a dialog one frame late. The next dialog, opened within that frame, must stay.
	browser.Eval[bool](d.Tab, `new Promise((done) => {
		for (const label of ["Cordon", "Cancel", "Restart"]) [...document.querySelectorAll("button")].findLast((b) => b.innerText === label).click();
		requestAnimationFrame(() => setTimeout(done, 100, true));
	})`)
	d.Await("dialog[open]", "Restart "+m.Namespace+"/"+before.Host+"?")
	d.Press(kb.Escape)
	d.confirm("Restart", "will get a new sidecar")
	d.Press(kb.Escape)
	host.Await("to be restarted", func(s lab.Status) bool { return s.Serving && s.Sidecar.PID != before.Sidecar.PID && !s.Sidecar.OnTrial })
	d.activate("Cordon")
	d.TabTo("Reason")
	d.Press("new disk" + kb.Enter)
	d.Await("dialog[open]", "is cordoned")
	d.Press(kb.Escape)
	d.Await("main", "Not serving (Cordoned)", "cordon by operator: new disk")
	d.confirm("Uncordon", "is uncordoned")
	d.Press(kb.Escape)
	host.AwaitServing()

	applyRollout(m, "sidecars", "groups: [ledger], soak: 10m, version: "+goodVersion)
	host.Await("to have the new version", func(s lab.Status) bool { return s.Serving && s.Sidecar.Version == goodVersion })
	d.activate("Fleet")
	d.Await("main", "Progressing", "0 of 1 host updated")
	d.confirm("Pause", "is paused")
	d.Press(kb.Escape)
	awaitRollout(m, "sidecars", onboarding.RolloutPaused, "")
	d.confirm("Undo", "is moving to "+oldVersion)
	d.Press(kb.Escape)
	host.Await("to have the old version", func(s lab.Status) bool { return s.Serving && s.Sidecar.Version == oldVersion })
	awaitAudit(m, plane, "audit=rollout-undo", "by=operator")

	const markup = `<script>window.ran = true</script><b>bold</b>`
	server.SetReady(false)
	fakes[3].Say(func(state *onboardingv1.HostState) {
		state.Health, state.Hostname = &onboardingv1.Health{Reason: onboardingv1.HealthSidecarDown, Message: markup + strings.Repeat("w", 120)}, markup
	})
	m.StartHost(lab.HostOptions{Token: whole})
	d.Await("main", "2 of 31 hosts in trouble", before.Host, "ProbeFailed", markup, "Refused joins", "is spent")
	d.look("trouble")
	d.activate("Hosts")
	d.Await("main", "31 hosts", "The worst come first")
	d.look("trouble-hosts")
	d.search("ProbeFailed", before.Host)
	d.Await("main", "broken", "Fix: start or mend the application")
	d.look("trouble-host")
	d.search("SidecarDown", "web-token-vm4-")
	d.Await("main", markup, "This is what the cluster knows", "too old")
	if browser.Eval[bool](d.Tab, `"ran" in window || document.querySelector("main b, main img, main script") !== null`) {
		t.Error("a host's text has become a part of the page")
	}

	d.command.Kill()
	d.Await("#problem", "not up to date", "command has ended")

	d = openDashboard(t, m, d.Tab, plane.AddUser("viewer", "viewer"))
	d.Await("main", "2 of 31 hosts in trouble")
	d.search(host.Address, before.Host)
	d.Await("pre", "forbidden", "operator role")
	d.confirm("Cordon", "Nothing was done", "operator role")
}

func TestDashboardShowsABrake(t *testing.T) {
	m := newMesh(t)
	m.AddGroup("web", lab.Proxyless)
	plane := m.StartPlane(lab.PlaneOptions{Balanced: true, Flags: []string{"--lost-after=9s"}})
	user := plane.AddUser("operator", "operator")
	d := openDashboard(t, m, browser.Open(t), user)
	plane.JoinFakes("web", 1, 6)
	d.Await("main", "All 6 hosts are serving")
	plane.Balancer.Close()
	d.Await("main", "1 brake applied", "brake release "+m.Namespace+"/web")
	d.look("brake")
	expectParts(t, user.Run("brake", "release", "web"), "Released 6 host(s)")
	awaitAudit(m, plane, "audit=brake-release", "by=operator")
	d.Await("main", "HostLost")
	m.Eventually("the brake to go from the page", func() error {
		if strings.Contains(browser.Eval[string](d.Tab, "document.title"), "brake") {
			return errors.New("it is there")
		}
		return nil
	})
}

func TestDashboardServesNoOtherPageOrAccount(t *testing.T) {
	m := newMesh(t)
	m.AddGroup("web", lab.Proxyless)
	plane := m.StartPlane(lab.PlaneOptions{})
	d := openDashboard(t, m, browser.Open(t), plane.AddUser("operator", "operator"))
	d.Await("main", m.Namespace+"/web")
	base, secret, _ := strings.Cut(d.url, "/#secret=")
	join := base + "/api/groups/" + m.Namespace + "/web/join"
	if shown := browser.Eval[string](d.Tab, "location.href + document.cookie"); strings.Contains(shown, secret) {
		t.Errorf("the secret is in %s", shown)
	}

	// Another account has the port, and not the secret.
	for method, target := range map[string]string{http.MethodGet: base + "/api/overview", http.MethodPost: join} {
		_, err := process.Fetch(t.Context(), http.DefaultClient, method, target)
		expectParts(t, fmt.Sprint(err), "401")
	}

	// Another page on loopback, in the very tab that has had the dashboard. Not even the secret would help it.
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `<!doctype html><iframe src=%q></iframe>`, d.url)
	}))
	defer site.Close()
	d.Visit(site.URL)
	outcomes := browser.Eval[string](d.Tab, fmt.Sprintf(`Promise.allSettled([fetch(%[1]q, {method: "POST", headers: {Authorization: "Bearer %s"}}), fetch(%[1]q, {method: "POST", mode: "no-cors"})])
		.then(all => all[0].status + " " + sessionStorage.length)`, join, secret))
	var tokens onboarding.JoinTokenList
	m.Check(m.Client.List(t.Context(), &tokens, client.InNamespace(m.Namespace)))
	if outcomes != "rejected 0" || len(tokens.Items) > 0 {
		t.Errorf("another page got %q, and has made %d tokens", outcomes, len(tokens.Items))
	}
	response, err := http.Get(base)
	m.Check(err)
	defer response.Body.Close()
	expectParts(t, response.Header.Get("Content-Security-Policy"), "frame-ancestors 'none'", "default-src 'none'")

	// A site that has pointed its own name at loopback.
	d.Visit(strings.Replace(d.url, "127.0.0.1", "rebound.test", 1))
	d.Await("body", "answers only at 127.0.0.1")
}
