package wire

import (
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/stackyard/stackyard/pkg/events"
)

// maxPageSize leaves room, in NATS's 1 MiB, for headers and an envelope.
const maxPageSize = 900 << 10

// PageSize adds up the items of one message.
type PageSize int

// Admit counts an item, and reports whether the message can take it. It always takes the first.
func (s *PageSize) Admit(item proto.Message) bool {
	first := *s == 0
	*s += PageSize(proto.Size(item) + 8)
	return first || *s <= maxPageSize
}

// Batches cuts items into runs that each fit one message.
func Batches[T proto.Message](items []T) [][]T {
	var batches [][]T
	for len(items) > 0 {
		n, size := 0, PageSize(0)
		for n < len(items) && size.Admit(items[n]) {
			n++
		}
		batches, items = append(batches, items[:n]), items[n:]
	}
	return batches
}

// Position sorts issues, the most recently seen first.
func Position(issue *events.Issue) string {
	const end = 999_999_999_999_999_999 // in microseconds, beyond any valid time
	return fmt.Sprintf("%018d/%s", end-max(0, issue.GetLastSeen().AsTime().UnixMicro()), issue.GetId())
}
