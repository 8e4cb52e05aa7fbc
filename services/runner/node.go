package runner

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/stackyard/stackyard/services/runner/agent"
	"github.com/stackyard/stackyard/services/runner/trace"
)

// ServeNode is the node agent. It returns once ctx has ended and the spool is delivered, or cannot be for now.
// Empty targets are the whole node.
func ServeNode(ctx context.Context, config Config, node agent.Node, targets Targets) error {
	// No other place stands in for a full spool, as those are in memory, and vanish with the pod.
	keeper := &courier{Config: config, places: places(config.Site)[:1]}
	origin, spool := config.origin(""), keeper.places[0].Spool
	a, err := agent.Open(agent.Config{
		Node: node, Name: origin.GetNode(), Dir: filepath.Join(config.Site.Dir, "agent"), Status: config.Status,
		Complete: config.complete, KeepFiles: keeper.keepFiles, Keep: spool.AddEach,
	})
	if err != nil {
		return err
	}
	defer a.Close()
	defer startDispatcher(ctx, config, spool).finish()

	targets.pods = a.Pods
	profilers, err := targets.start(keeper, origin, &trace.Stopper{Attaches: true}, targets.addTo)
	if config.Status.Set("sampling", err); err == nil && targets.Hz > 0 {
		if err := profilers[len(profilers)-1].NoKernel(); err != nil {
			config.Log.Info("time in the kernel is not sampled", "reason", err)
		}
		config.Log.Info(fmt.Sprintf("sampling at %d Hz", targets.Hz))
	}
	config.Log.Info("watching node " + origin.GetNode())
	err = a.Run(ctx)
	for _, p := range profilers {
		p.finish()
	}
	return err
}
