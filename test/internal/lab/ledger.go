package lab

import (
	"context"
	"encoding/json"
	"maps"
	"os"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodekiln/nodekiln/api"
)

// Ledger sees every version of every KilnNode. The test fails if two nodes are ever in an update at once.
type Ledger struct {
	mutex sync.Mutex
	began []string
	// excess names the nodes that were busy together.
	excess []string
	// Close ends the watch and judges it, for a test that goes on to allow more.
	Close func()
}

func (c *Cluster) watchSlots(t T) *Ledger {
	t.Helper()
	kube, err := client.NewWithWatch(c.Admin, client.Options{})
	Must(t, err)
	var list api.KilnNodeList
	Must(t, kube.List(context.Background(), &list))
	events, err := kube.Watch(context.Background(), &list,
		&client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: list.ResourceVersion}})
	Must(t, err)
	l, ended := &Ledger{}, make(chan struct{})
	go func() {
		defer close(ended)
		busy := map[string]bool{}
		for event := range events.ResultChan() {
			if record, ok := event.Object.(*api.KilnNode); ok && event.Type == watch.Deleted {
				delete(busy, record.Name)
			} else if ok {
				l.note(busy, record)
			}
		}
	}()
	l.Close = sync.OnceFunc(func() {
		select {
		case <-ended:
			t.Fatalf("the ledger's watch ended early")
		default:
		}
		events.Stop()
		<-ended
		if l.excess != nil {
			t.Fatalf("%v were in an update at once", l.excess)
		}
	})
	t.Cleanup(l.Close)
	return l
}

func (l *Ledger) note(busy map[string]bool, record *api.KilnNode) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	progress := record.Status.Progress
	if record.Spec.Update == nil && !record.Spec.Owned.Cordon && (progress == nil || !progress.Phase.InSwitch()) {
		delete(busy, record.Name)
	} else if !busy[record.Name] {
		busy[record.Name], l.began = true, append(l.began, record.Name)
	}
	if len(busy) > 1 {
		l.excess = slices.Sorted(maps.Keys(busy))
	}
}

// Began returns the nodes that have begun an update since the last call, in order.
func (l *Ledger) Began() (names []string) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	names, l.began = l.began, nil
	return names
}

// Phase reads the node's journal of its update. It is empty if there is none.
func (n *Container) Phase() string {
	var update struct{ Phase string }
	text, _ := os.ReadFile(n.Path("/var/lib/nodekiln/update.json"))
	_ = json.Unmarshal(text, &update)
	return update.Phase
}
