// Package webhook posts reports as JSON that Slack's incoming webhooks take, and those that imitate them.
package webhook

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/render"
	"github.com/stackyard/stackyard/pkg/events"
)

const (
	requestTimeout = 15 * time.Second
	firstDelay     = 250 * time.Millisecond
	maxDelay       = time.Minute
	// maxRetryAfter bounds how long a server may put us off.
	maxRetryAfter = 15 * time.Minute
	// maxText stays below where Slack splits a message, which would end the code block early.
	maxText = 3500
)

// Hook is one URL.
type Hook struct {
	url    string
	client http.Client
	log    *slog.Logger
}

// New checks the URL. No error or warning repeats it, as it is a secret.
func New(address string, log *slog.Logger) (*Hook, error) {
	if u, err := url.Parse(address); err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" {
		return nil, errors.New("want a URL that begins http:// or https://")
	}
	// Following a redirect would turn the post into a GET, whose success means nothing.
	stay := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &Hook{url: address, client: http.Client{Timeout: requestTimeout, CheckRedirect: stay}, log: log}, nil
}

// Post tries until the hook has taken the report, or ctx ends.
func (h *Hook) Post(ctx context.Context, r *events.Report) error {
	brief := render.IsBrief(r.GetChange())
	for delay := firstDelay; ; delay = min(2*delay, maxDelay) {
		status, retryAfter, err := h.send(ctx, payload(r, brief))
		if err == nil || ctx.Err() != nil {
			return err
		}
		// A server with a lower limit than Slack's must not stop all later reports.
		brief = brief || status == http.StatusBadRequest || status == http.StatusRequestEntityTooLarge
		wait := max(delay, min(retryAfter, maxRetryAfter))
		h.log.Warn(fmt.Sprintf("the webhook is tried again in %v", wait), "error", err)
		if err := bus.Sleep(ctx, wait); err != nil {
			return err
		}
	}
}

func (h *Hook) send(ctx context.Context, body []byte) (status int, retryAfter time.Duration, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, h.url, bytes.NewReader(body))
	if err != nil {
		return 0, 0, err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := h.client.Do(request)
	if err != nil {
		return 0, 0, errors.Unwrap(err) // the outer one names the URL
	}
	defer response.Body.Close()
	answer, _ := io.ReadAll(io.LimitReader(response.Body, 200)) // the status says enough
	if response.StatusCode/100 == 2 {
		return response.StatusCode, 0, nil
	}
	seconds, _ := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 31) // a date counts as none
	return response.StatusCode, time.Duration(seconds) * time.Second, fmt.Errorf("it answers %s %s", response.Status, bytes.TrimSpace(answer))
}

// inert defuses Slack's <!channel> and <url|label>, the @mentions of other
// chats, and the backquotes that would end a code block.
var inert = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", "`", "'", "@", "@\u200b")

// payload puts all that came from a program in a code block, where no chat reads markup.
func payload(r *events.Report, brief bool) []byte {
	issue := r.GetIssue()
	text := r.GetText()
	headline := fmt.Sprintf("Stackyard: %s %s issue %s, count %d", r.GetChange().Token(), r.GetKind().Token(), inert.Replace(issue.GetId()), issue.GetCount())
	if issue == nil {
		headline = fmt.Sprintf("Stackyard: a window of %d samples", r.GetProfile().GetSamples())
	}
	if brief && issue == nil {
		text, _, _ = strings.Cut(text, "\n")
	} else if brief {
		text = render.Style{}.Summary(issue, r.GetChange())
	}
	var block strings.Builder
	for line := range strings.Lines(inert.Replace(text)) {
		if block.Len() > 0 && block.Len()+len(line) > maxText {
			block.WriteString("…\n")
			break
		}
		block.WriteString(line)
	}
	body, _ := json.Marshal(map[string]any{ // these types cannot fail
		"text": headline + "\n```\n" + block.String() + "```", "unfurl_links": false, "unfurl_media": false,
		"id": r.GetId(), "kind": r.GetKind().Token(), "change": r.GetChange().Token(), "service": inert.Replace(r.GetService()),
		"issue_id": issue.GetId(), "count": issue.GetCount(),
	})
	return body
}
