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

// Position returns a text by which issues sort in an order.
func (x Order) Position(issue *events.Issue) string {
	rank := uint64(max(0, issue.GetLastSeen().AsTime().UnixMicro()))
	switch x {
	case Order_ORDER_NEWEST:
		rank = uint64(max(0, issue.GetFirstSeen().AsTime().UnixMicro()))
	case Order_ORDER_MOST_OFTEN:
		rank = issue.GetCount()
	default:
	}
	return fmt.Sprintf("%016x/%s", ^rank, issue.GetId())
}

// Position is that in the usual order.
func Position(issue *events.Issue) string { return Order_ORDER_UNSPECIFIED.Position(issue) }
