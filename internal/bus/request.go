package bus

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/proto"

	"github.com/stackyard/stackyard/internal/mmap"
	"github.com/stackyard/stackyard/internal/wire"
)

const (
	errorHeader = "Stackyard-Error"
	// startupGrace is how long a service may take to appear.
	startupGrace = 20 * time.Second
	queueGroup   = "stackyard"
)

// Ask sends a request and decodes the answer into reply.
func (c *Conn) Ask(ctx context.Context, subject string, request, reply proto.Message) error {
	data, err := c.AskBytes(ctx, subject, request, startupGrace)
	if err != nil {
		return err
	}
	return proto.Unmarshal(data, reply)
}

// AskBytes sends a request, and waits up to grace for someone to listen.
func (c *Conn) AskBytes(ctx context.Context, subject string, request proto.Message, grace time.Duration) ([]byte, error) {
	for start := time.Now(); ; {
		msg, err := c.NATS.RequestWithContext(ctx, subject, wire.Marshal(request))
		if waited := time.Since(start); errors.Is(err, nats.ErrNoResponders) && waited < grace {
			if err = Sleep(ctx, time.Millisecond+waited/8); err == nil {
				continue
			}
		}
		switch {
		case err != nil:
			return nil, fmt.Errorf("no answer on %s: %w", subject, err)
		case msg.Header.Get(errorHeader) != "":
			return nil, errors.New(string(msg.Data))
		}
		return c.readRest(ctx, msg)
	}
}

// Handler answers one encoded request.
type Handler func(ctx context.Context, request []byte) ([]byte, error)

// Typed makes a Handler of a function from message to message.
func Typed[Request any, P interface {
	*Request
	proto.Message
}, Reply proto.Message](answer func(context.Context, P) (Reply, error)) Handler {
	return func(ctx context.Context, data []byte) ([]byte, error) {
		request := P(new(Request))
		if err := proto.Unmarshal(data, request); err != nil {
			return nil, err
		}
		reply, err := answer(ctx, request)
		if err != nil {
			return nil, err
		}
		return wire.Marshal(reply), nil
	}
}

// Serve answers requests on a subject, each in its own goroutine, until stop
// is called. stop returns once no handler is running.
func (c *Conn) Serve(ctx context.Context, subject string, handle Handler) (stop func(), err error) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.RWMutex
	subscription, err := c.NATS.QueueSubscribe(subject, queueGroup, func(msg *nats.Msg) {
		go func() {
			running.RLock()
			defer running.RUnlock()
			if ctx.Err() == nil {
				c.respond(ctx, msg, handle)
			}
		}()
	})
	if err != nil {
		cancel()
		return nil, err
	}
	return func() {
		_ = subscription.Unsubscribe() // fails only if the connection is closed
		cancel()
		running.Lock()
		defer running.Unlock()
	}, nil
}

func (c *Conn) respond(ctx context.Context, msg *nats.Msg, handle Handler) {
	reply := nats.NewMsg(msg.Reply)
	err := mmap.Guard(func() (err error) {
		reply.Data, err = handle(ctx, msg.Data)
		return err
	})
	if err != nil && ctx.Err() != nil {
		return // the service is stopping, and the asker will find the next one
	}
	if err != nil {
		reply.Header.Set(errorHeader, "true")
		reply.Data = []byte(err.Error())
	}
	_ = msg.RespondMsg(c.firstPiece(reply)) // the asker times out
}
