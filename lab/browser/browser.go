// Package browser drives Chromium, for the tests of the dashboard.
package browser

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"mesh.internal/onboarding/lab/process"
	"mesh.internal/onboarding/lab/programs"
)

// Tab is one tab of a browser that ends with the test. Its methods end the test when they fail.
type Tab struct {
	t   *testing.T
	ctx context.Context //nolint:containedctx // It stands for the tab.
}

// Open starts a browser that can reach nothing but loopback.
func Open(t *testing.T) Tab {
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(programs.Need(t, "chromium")), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	allocated, release := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, closeTab := chromedp.NewContext(allocated)
	tab := Tab{t, ctx}
	t.Cleanup(func() {
		if t.Failed() {
			text, _ := chromedp.Run(ctx, chromedp.Evaluate[string]("document.body.innerText"))
			t.Logf("the page shows:\n%.3000s", text)
		}
		closeTab()
		release()
	})
	// The browser lasts as long as the context of its first action.
	programs.Check(t, chromedp.Do(ctx))
	return tab
}

func run[T any](tab Tab, action chromedp.Action[T]) T {
	tab.t.Helper()
	ctx, cancel := context.WithTimeout(tab.ctx, process.Patience)
	defer cancel()
	result, err := chromedp.Run(ctx, action)
	programs.Check(tab.t, err)
	return result
}

// Eval returns the value of a JavaScript expression, or of the promise that it gives.
func Eval[T any](tab Tab, expression string) T {
	tab.t.Helper()
	return run(tab, chromedp.Evaluate[T](expression, chromedp.EvalAwaitPromise))
}

// Visit loads a page afresh.
func (tab Tab) Visit(url string) {
	tab.t.Helper()
	run(tab, chromedp.Navigate("about:blank"))
	run(tab, chromedp.Navigate(url))
}

// Await waits until an element shows each of some texts.
func (tab Tab) Await(selector string, texts ...string) {
	tab.t.Helper()
	programs.Check(tab.t, process.Await(tab.ctx, func(context.Context) error {
		shown := Eval[string](tab, fmt.Sprintf("document.querySelector(%q)?.innerText ?? ''", selector))
		for _, text := range texts {
			if !strings.Contains(shown, text) {
				return fmt.Errorf("%s does not show %q", selector, text)
			}
		}
		return nil
	}))
}

// Press types keys, such as those of package kb.
func (tab Tab) Press(keys string) {
	tab.t.Helper()
	run(tab, chromedp.KeyEvent(keys))
}

// TabTo presses Tab until the focus is on a link, button or label whose text has some text.
func (tab Tab) TabTo(text string) {
	tab.t.Helper()
	const most = 80
	for range most {
		if strings.Contains(Eval[string](tab, `(e => e.matches("a, button") ? e.innerText : e.labels?.[0]?.innerText ?? "")(document.activeElement)`), text) {
			return
		}
		tab.Press("\t")
	}
	tab.t.Fatalf("%d presses of Tab have not reached %q", most, text)
}

// Resize gives the window a width, and the colour scheme "light" or "dark".
func (tab Tab) Resize(width int64, scheme string) {
	tab.t.Helper()
	run(tab, chromedp.EmulateViewport(width, 600))
	_, err := chromedp.Call(tab.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}})
	programs.Check(tab.t, err)
}

// Screenshot returns the whole page as PNG.
func (tab Tab) Screenshot() []byte {
	tab.t.Helper()
	return run(tab, chromedp.FullScreenshot(100))
}
