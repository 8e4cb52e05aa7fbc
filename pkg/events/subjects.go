// Package events is Stackyard's public API: its messages, the subjects that
// reports are published on, a client that subscribes to them, and a way to
// publish one's own findings.
package events

import (
	"fmt"
	"strings"
)

// ReportStream is the JetStream stream that keeps the reports.
const ReportStream = "STACKYARD_REPORTS"

// Filter selects reports. A zero field selects all.
type Filter struct {
	Kind    Kind
	Service string
	Change  Change
}

// Subject returns the NATS subject of the reports that f selects.
func (f Filter) Subject() string {
	kind, service, change := "*", "*", "*"
	if f.Kind != Kind_KIND_UNSPECIFIED {
		kind = f.Kind.Token()
	}
	if f.Service != "" {
		service = ServiceToken(f.Service)
	}
	if f.Change != Change_CHANGE_UNSPECIFIED {
		change = f.Change.Token()
	}
	return "stackyard.reports." + kind + "." + service + "." + change
}

// ServiceToken returns a service's name as it stands in a subject: each byte
// outside [A-Za-z0-9_-] becomes %XX.
func ServiceToken(service string) string {
	var token strings.Builder
	for _, c := range []byte(service) {
		if 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || c == '_' || c == '-' {
			token.WriteByte(c)
		} else {
			fmt.Fprintf(&token, "%%%02X", c)
		}
	}
	return token.String()
}

// Token returns the kind as subjects and flags spell it, such as "crash".
func (x Kind) Token() string { return strings.ToLower(strings.TrimPrefix(x.String(), "KIND_")) }

// Token returns the change as subjects and flags spell it, such as "new".
func (x Change) Token() string { return strings.ToLower(strings.TrimPrefix(x.String(), "CHANGE_")) }

// Token returns the state as flags spell it, such as "open".
func (x State) Token() string { return strings.ToLower(strings.TrimPrefix(x.String(), "STATE_")) }
