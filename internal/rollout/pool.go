package rollout

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
)

// The annotations that steer a pool's rollout, and the label that takes a Node out of it.
const (
	// PausedKey pauses with any value but "false". With UndoPrefix and a revision, it lets that one revision through.
	PausedKey  = "nodekiln.dev/paused"
	UndoPrefix = "undo-to-"
	// RetryKey starts a new attempt whenever its value changes.
	RetryKey = "nodekiln.dev/retry"
	// NowKey and RecycleKey hold the revision that they are meant for. Any text after a comma makes a new request of it.
	NowKey     = "nodekiln.dev/now"
	RecycleKey = "nodekiln.dev/recycle"
	// RebootKey asks for reboots whenever its value changes. The three words below may stand in it, between commas.
	RebootKey = "nodekiln.dev/reboot"
	RebootAll = "all"
	RebootNow = "now"
	// RebootUndrained confirms that a pool with `drain: Never` reboots its nodes under their pods.
	RebootUndrained = "undrained"
	// RetireKey asks for nodes to be replaced whenever its value changes. Between commas it holds RetireBuild before the id of each
	// build that may stay, and perhaps RetireNow.
	RetireKey   = "nodekiln.dev/retire"
	RetireBuild = "build="
	RetireNow   = "now"
	// PromoteKey holds the id of the trial that may go on from its canaries.
	PromoteKey = "nodekiln.dev/promote"
	// UndoneKey lists the versions that the latest undo has left, as NAME=VERSION between commas.
	UndoneKey = "nodekiln.dev/undone"

	SkipLabel = "nodekiln.dev/skip-rollout"
)

// Pins are a pool's components.
type Pins = map[api.ComponentName]api.Component

// PinsOf returns the pins that can be ordered, as an agent takes them.
func PinsOf(pool *api.KilnPool) Pins {
	pins := Pins{}
	for _, name := range api.ComponentsOf(pool.Spec.Components) {
		if pin, ok := pool.Spec.Components[name]; ok {
			pin.Version, pin.SHA256 = strings.TrimPrefix(pin.Version, "v"), maps.Clone(pin.SHA256)
			for arch, digest := range pin.SHA256 {
				pin.SHA256[arch] = strings.TrimPrefix(strings.ToLower(digest), "sha256:")
			}
			pin.Version = api.FullVersion(name, pin.Version)
			pins[name] = pin
		}
	}
	return pins
}

// Revision names what the pins install, wherever that comes from. Statuses and annotations store it, so its formula must stay.
func Revision(pins Pins) string {
	var parts []string
	add := func(pin api.Component) {
		parts = append(parts, pin.Version, pin.SHA256[api.AMD64], pin.SHA256[api.ARM64])
	}
	for _, name := range api.RuntimeComponents {
		add(pins[name])
	}
	if agent, pinned := pins[api.Agent]; pinned {
		add(agent)
	}
	for _, name := range api.Extras(pins) {
		parts = append(parts, string(name))
		add(pins[name])
	}
	return digest(parts...)
}

// Observed is what a status holds once it answers the pool as it is.
func Observed(pool *api.KilnPool) string {
	a := pool.Annotations
	return digest(fmt.Sprint(pool.Generation), a[PausedKey], a[RetryKey], a[NowKey], a[RecycleKey])
}

// Answered reports whether the status is for the pool as it is. Other requests are answered in fields of their own.
func Answered(pool *api.KilnPool) bool {
	s, asked := pool.Status.Rollout, pool.Annotations[RebootKey]
	if s == nil || s.Observed != Observed(pool) {
		return false
	}
	if s.Phase == api.PhaseAwaitingPromotion && promoted(pool, s.Trial) {
		return false
	}
	if retire := pool.Annotations[RetireKey]; retire != "" && (s.Retire == nil || s.Retire.Request != digest(retire)) ||
		retire == "" && s.Retire != nil {
		return false
	}
	return asked == "" && s.Reboot == nil || s.Reboot != nil && s.Reboot.Request == digest(asked)
}

func promoted(pool *api.KilnPool, trial *api.Trial) bool {
	return trial != nil && pool.Annotations[PromoteKey] == trial.ID
}

// Paused reports whether the annotation holds back the pool's pins.
func Paused(pool *api.KilnPool) bool {
	value, set := pool.Annotations[PausedKey]
	return set && value != "false" && !undoing(pool)
}

func undoing(pool *api.KilnPool) bool {
	revision, isUndo := strings.CutPrefix(pool.Annotations[PausedKey], UndoPrefix)
	return isUndo && revision == TargetOf(pool).Revision()
}

// Approved returns what new nodes get.
func Approved(pool *api.KilnPool) Target {
	if pool.Status.Rollout == nil {
		return Target{}
	}
	return newTarget(pool, pool.Status.Rollout.Approved)
}

// Previous returns a copy of what an undo goes back to: what is approved or, if the pool has that, what was before.
func Previous(pool *api.KilnPool) (Target, bool) {
	var previous Target
	switch s, present := pool.Status.Rollout, TargetOf(pool); {
	case s == nil:
		return Target{}, false
	case undoing(pool):
		previous = present // a second undo must not go further back
	case present.Revision() != Approved(pool).Revision():
		previous = Approved(pool)
	case s.Previous != nil:
		previous = newTarget(pool, *s.Previous)
	default:
		return Target{}, false
	}
	pins := Pins{}
	maps.Copy(pins, previous.Pins)
	return newTarget(pool, api.Pins{Components: pins, Config: previous.Config.DeepCopy(), Packages: previous.Packages}), true
}

func trigger(pool *api.KilnPool, t Target) string {
	text, _ := json.Marshal(t.Pins) // maps of strings always encode
	if t.Config != nil {
		text = append(text, t.ConfigID+t.Config.Signature...)
	}
	for _, pin := range t.Packages {
		text = append(text, pin.SHA256+pin.Signature...)
	}
	return digest(string(text), pool.Annotations[RetryKey])
}

func digest(parts ...string) string { return fetch.Sum([]byte(strings.Join(parts, "\x00")))[:12] }

// policy is a pool's rules, with the defaults filled in.
type policy struct {
	canary, budget, maxFailures  int
	soak, drainTimeout, retryFor time.Duration
	rebootTimeout                time.Duration
	drain                        api.DrainPolicy
	promote                      api.Promotion
	windows                      []api.Window
}

func policyOf(rules *api.Rollout, nodes int) policy {
	r := cmp.Or(rules, &api.Rollout{})
	duration := func(d *metav1.Duration, fallback time.Duration) time.Duration {
		return cmp.Or(d, &metav1.Duration{Duration: fallback}).Duration
	}
	// The pool is valid, so its percentage reads.
	budget, _ := intstr.GetScaledValueFromIntOrPercent(cmp.Or(r.MaxUnavailable, new(intstr.FromString("10%"))), nodes, false)
	return policy{
		canary: int(*cmp.Or(r.Canary, new(int32(1)))), budget: max(1, budget),
		maxFailures: max(1, int(*cmp.Or(r.MaxFailures, new(int32(1))))),
		soak:        duration(r.Soak, 5*time.Minute), drainTimeout: duration(r.DrainTimeout, 10*time.Minute),
		retryFor:      duration(r.RetryFor, 12*time.Hour),
		rebootTimeout: duration(r.RebootTimeout, 15*time.Minute), drain: r.Drain, promote: r.Promote, windows: r.Windows,
	}
}

// Rules returns a pool's spec.rollout, which may be empty.
func Rules(pool *api.KilnPool) api.Rollout { return *cmp.Or(pool.Spec.Rollout, &api.Rollout{}) }
