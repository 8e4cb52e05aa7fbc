package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/stackyard/stackyard/internal/testprog"
)

// browser is a tab of headless Chromium. An error in its console fails the test, but for a request that was refused, or markup that was.
type browser struct {
	t    testing.TB
	ctx  context.Context
	site string
}

var harmless = regexp.MustCompile(`^(debug|info|warning):|Failed to load resource|TrustedHTML`)

func newBrowser(t testing.TB, site string) *browser {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(testprog.Tool(t, "chromium")), chromedp.DisableGPU,
		chromedp.Flag("disable-component-update", true), chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox)
	}
	ctx, cancel := context.WithTimeout(context.Background(), 3*patience)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	b, done := &browser{t, ctx, site}, make(chan struct{})
	b.resize(1280, 800)
	console := chromedp.Console(ctx)
	go func() {
		defer close(done)
		for message, err := range console {
			if text := fmt.Sprint(message); err == nil && !harmless.MatchString(text) {
				t.Errorf("the console says: %s", text)
			}
		}
	}()
	t.Cleanup(func() { cancel(); <-done })
	return b
}

func (b *browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	check(b.t, chromedp.Do(b.ctx, steps...))
}

func evaluate[T any](b *browser, script string, args ...any) T {
	b.t.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](fmt.Sprintf(script, args...), chromedp.EvalAwaitPromise))
	check(b.t, err)
	return value
}

func (b *browser) resize(width, height int64) { b.do(chromedp.EmulateViewport(width, height)) }

// text returns that of all elements which a selector matches, a line for each, once no view is being loaded.
func (b *browser) text(selector string) string {
	b.t.Helper()
	return evaluate[string](b, `document.querySelector("main").ariaBusy ? "" : [...document.querySelectorAll(%q)].map((e) => e.innerText).join("\n")`, selector)
}

func (b *browser) await(selector string, parts ...string) {
	b.t.Helper()
	eventually(b.t, fmt.Sprint(parts, " in ", selector), func() bool {
		text := b.text(selector)
		return text != "" && !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(text, part) })
	})
}

func (b *browser) open(path string, parts ...string) {
	b.t.Helper()
	b.do(chromedp.Navigate(b.site + path))
	b.await("main", parts...)
}

// click goes by the element's place, as a live list may replace the element itself.
func (b *browser) click(selector string) {
	b.t.Helper()
	eventually(b.t, selector, func() bool {
		return evaluate[bool](b, `!document.querySelector("main").ariaBusy && document.querySelector(%q)?.offsetWidth > 0`, selector)
	})
	x, y := b.at(selector, 0.5, 8)
	b.do(chromedp.MouseClickXY(x, y))
}

func (b *browser) press(keys string) { b.do(chromedp.KeyEvent(keys)) }

func (b *browser) hover(x, y float64) { b.do(chromedp.MouseEvent("mouseMoved", x, y)) }

func (b *browser) focus(selector string) {
	b.t.Helper()
	eventually(b.t, "the focus on "+selector, func() bool {
		return evaluate[bool](b, `{ const e = document.querySelector(%q); e?.focus(); document.activeElement === e }`, selector)
	})
}

// at returns the point of an element that lies at a share of its width, and so many pixels below its top.
func (b *browser) at(selector string, share, down float64) (x, y float64) {
	point := evaluate[[2]float64](b, `{ const e = document.querySelector(%q); e.scrollIntoView({block: "nearest"}); const r = e.getBoundingClientRect(); [r.left + r.width * %v, r.top + %v] }`, selector, share, down)
	return point[0], point[1]
}

// fits checks that a narrow window needs no scrolling sideways. With STACKYARD_SCREENSHOTS, it saves the view into that directory.
func (b *browser) fits(name string) {
	b.t.Helper()
	evaluate[any](b, `document.getAnimations().forEach((a) => a.finish()); null`)
	for _, view := range []struct {
		width int64
		theme string
	}{{380, "light"}, {1280, "dark"}, {1280, "light"}} {
		b.resize(view.width, 800)
		overflow := evaluate[int](b, `document.documentElement.dataset.theme = %q; dispatchEvent(new Event("themechange"));
			new Promise((done) => requestAnimationFrame(() => setTimeout(() => done(document.documentElement.scrollWidth - innerWidth))))`, view.theme)
		if overflow > 0 {
			b.t.Errorf("%s is %d pixels too wide for %d", name, overflow, view.width)
		}
		if dir := os.Getenv("STACKYARD_SCREENSHOTS"); dir != "" {
			picture, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
			check(b.t, err)
			check(b.t, os.WriteFile(filepath.Join(dir, fmt.Sprint(name, "-", view.width, "-", view.theme, ".png")), picture, 0o644))
		}
	}
}
