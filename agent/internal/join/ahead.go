package join

import (
	"context"

	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
)

// Ahead is a Method whose request is already under way.
type Ahead struct {
	machine *machine.Machine
	cancel  context.CancelFunc
	done    chan struct{}

	credential Credential
	err        error
}

// AskAhead begins the applicant's request. The caller must call Stop.
func AskAhead(ctx context.Context, m *machine.Machine, a Applicant) *Ahead {
	ctx, cancel := context.WithCancel(ctx)
	ahead := &Ahead{machine: m.Copy(), cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(ahead.done)
		ahead.credential, ahead.err = a.Method.Request(ctx, ahead.machine, a.Config, a.Name)
	}()
	return ahead
}

// Request waits for the answer.
func (a *Ahead) Request(_ context.Context, m *machine.Machine, _ *api.NodeConfig, _ string) (Credential, error) {
	<-a.done
	m.Changes = append(m.Changes, a.machine.Flush()...)
	return a.credential, a.err
}

// Stop ends a request that is still open. The next one takes it up, since it has the same key.
func (a *Ahead) Stop() {
	a.cancel()
	<-a.done
}
