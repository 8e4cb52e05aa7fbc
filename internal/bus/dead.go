package bus

import (
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
)

const (
	// maxDeadBody leaves room for the rest of the letter in NATS's 1 MiB.
	maxDeadBody = 1<<20 - 8<<10
	maxReason   = 1 << 10
)

// DeadLetter returns a message's letter, and the subject for it. However often the message fails, the stream has it once.
func DeadLetter(subject string, body []byte, reason string) (string, *events.DeadLetter) {
	letter := &events.DeadLetter{
		Id: wire.Digest(subject, string(body))[:16], Subject: subject, Reason: reason[:min(len(reason), maxReason)],
		Body: body[:min(len(body), maxDeadBody)], Cut: len(body) > maxDeadBody,
	}
	return DeadPrefix + letter.Id, letter
}
