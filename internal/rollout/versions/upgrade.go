package versions

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/nodekiln/nodekiln/api"
)

// supportedJumps are the upgrades that containerd supports beside those to the next minor release: to 2.0, and from one LTS to the next.
var supportedJumps = []string{"1.6 2.0", "1.7 2.0", "1.7 2.3", "2.0 2.3", "2.3 2.6"}

func line(v *version.Version) string { return fmt.Sprintf("%d.%d", v.Major(), v.Minor()) }

// CheckJump returns an error if a node that has run pods cannot make a change. Going back is judged as the way up is.
func CheckJump(name api.ComponentName, from, to string, drained bool) error {
	low, high := parse(from), parse(to)
	if StepFor(name, from, to) != Drain {
		return nil
	} else if low == nil || high == nil {
		return fmt.Errorf("%s goes from %q to %q, which is not a pair of versions; replace the node", name, from, to)
	}
	if high.LessThan(low) {
		low, high = high, low
	}
	switch next := low.Major() == high.Major() && low.Minor()+1 == high.Minor(); {
	case !next && name == api.Kubelet:
		return fmt.Errorf("kubelet %s to %s skips a minor release; go through each in turn", from, to)
	case !next && !slices.Contains(supportedJumps, line(low)+" "+line(high)):
		return fmt.Errorf("containerd does not support going from %s to %s; go through each minor release, or from one LTS to the next",
			from, to)
	case !drained && IsDowngrade(name, from, to):
		return fmt.Errorf("%s %s to %s goes back a minor release, which running pods do not survive; set rollout.drain to Auto", name, from,
			to)
	}
	return nil
}

// IsDowngrade reports whether a change goes back by a minor release that needs a drain.
func IsDowngrade(name api.ComponentName, from, to string) bool {
	return StepFor(name, from, to) == Drain && IsOlder(to, from)
}

// CheckSkew returns an error if Kubernetes does not allow that kubelet with that API server.
func CheckSkew(kubelet, server string) error {
	k, s := parse(kubelet), parse(server)
	switch {
	case k == nil || s == nil:
		return fmt.Errorf("kubelet %q cannot be compared with API server %q; check what `kubectl version` says", kubelet, server)
	case k.Major() != s.Major() || k.Minor() > s.Minor():
		return fmt.Errorf("kubelet %s is newer than the API server, %s; upgrade the control plane first", kubelet, s)
	case k.Minor()+3 < s.Minor():
		return fmt.Errorf("kubelet %s is over three minor releases behind the API server, %s; pin a later one", kubelet, s)
	}
	return nil
}

// prerelease finds the mark of a version that comes before its release. Any other suffix is a vendor's, such as ~ds1 or -eks-1.
var prerelease = regexp.MustCompile(`(?i)^v?\d+\.\d+\.\d+[-~](alpha|beta|pre|rc|dev)[.-]?(\d{0,9})\b`)

// semantic returns nil for what is no version.
func semantic(text string) *version.Version {
	v := parse(text)
	if mark := prerelease.FindStringSubmatch(text); v != nil && mark != nil {
		count, _ := strconv.Atoi(mark[2]) // it may have none
		return version.MustParseSemantic(fmt.Sprintf("%d.%d.%d-%s.%d", v.Major(), v.Minor(), v.Patch(), strings.ToLower(mark[1]), count))
	} else if v != nil {
		return version.MustParseSemantic(fmt.Sprintf("%d.%d.%d", v.Major(), v.Minor(), v.Patch()))
	}
	return nil
}

// IsOlder counts a release candidate as below its release, a vendor's build as that release, and what is no version as below all.
func IsOlder(have, want string) bool {
	h, w := semantic(have), semantic(want)
	return h == nil || w != nil && h.LessThan(w)
}

var number = regexp.MustCompile(`\d+\.\d+\.\d+`)

// Number returns the first version number in a text, without any suffix such as a distro's.
func Number(text string) string { return number.FindString(text) }

// SameMinor reports whether two versions are patches of one minor release.
func SameMinor(a, b string) bool {
	x, y := parse(a), parse(b)
	return x != nil && y != nil && sameLine(x, y)
}

// Same compares the Number of two texts.
func Same(a, b string) bool {
	return strings.TrimPrefix(a, "v") == strings.TrimPrefix(b, "v") || Number(a) == Number(b)
}
