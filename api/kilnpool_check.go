package api

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

var (
	accountForm   = regexp.MustCompile(`^[0-9]{12}$`)
	roleForm      = regexp.MustCompile(`^[\w+=,.@-]{1,64}$`)
	uuidForm      = regexp.MustCompile(`^(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)
	azureNameForm = regexp.MustCompile(`^[\pL\pN_().-]+$`)
	percentForm   = regexp.MustCompile(`^(100|[1-9][0-9]?)%$`)
	clockForm     = regexp.MustCompile(`^([01]?[0-9]|2[0-3]):[0-5][0-9]$`)

	aptReleaseForm = regexp.MustCompile(`^[0-9]{2}(\.[0-9]{2})?$`)
	setNameForm    = regexp.MustCompile(`^[0-9a-f]{64}$`)
	// NodeRestriction keeps a kubelet from these, and Cluster API copies them from a Machine to its Node.
	memberLabelForm = regexp.MustCompile(`^(node-role|([^/]+\.)?node-restriction)\.kubernetes\.io/`)
)

// Validate checks a pool that came from a cluster. Its Problems have no file or line.
// It leaves spec.config to PoolConfig.Checked, since a slip there must not keep new nodes out.
func (p *KilnPool) Validate() Problems {
	c, spec := &checker{}, p.Spec
	spec.Config = nil
	// Without the status, which grows with the pool.
	(&KilnPool{ObjectMeta: *p.ObjectMeta.DeepCopy(), Spec: *spec.DeepCopy()}).check(c)
	return c.problems
}

func (p *KilnPool) check(c *checker) {
	c.dnsLabel("metadata.name", p.Name)
	if p.Spec.Members != nil {
		p.Spec.Members.check(c)
	}
	c.labels("spec.labels", p.Spec.Labels)
	for _, role := range []string{ControlPlaneLabel, "node-role.kubernetes.io/master"} {
		if _, set := p.Spec.Labels[role]; set {
			c.add("spec.labels."+role, "would bring the controller and its rights to any machine that joins",
				"remove it, and label control-plane Nodes by hand")
		}
	}
	c.taints("spec.taints", p.Spec.Taints, false)
	for i, taint := range p.Spec.Taints {
		// kubectl sends the file as it is, and the API server knows only the long form.
		if at := index("spec.taints", i); c.doc.lines[at] != 0 && c.doc.lines[at+".key"] == 0 && taint.Key != "" {
			c.add(at, "a KilnPool cannot hold the short form",
				"write {key: "+taint.Key+", value: \""+taint.Value+"\", effect: "+taint.Effect+"}")
		}
	}
	c.components("spec.components", p.Spec.Components, ComponentsOf(p.Spec.Components), []Arch{AMD64, ARM64})
	for _, name := range slices.Sorted(maps.Keys(p.Spec.Components)) {
		field, pin := "spec.components."+string(name), p.Spec.Components[name]
		if len(pin.SHA256) == 0 {
			c.add(field+".sha256", "is missing", "write {amd64: DIGEST}: a node installs nothing unpinned")
		}
		if pin.URL != "" && !strings.Contains(pin.URL, "://") && !strings.HasPrefix(pin.URL, "/") {
			c.add(field+".url", "is a relative path", "write a URL, or an absolute path on the nodes")
		}
	}
	for i := range p.Spec.Packages {
		p.Spec.Packages[i].check(c, index("spec.packages", i))
	}
	unique(c, "spec.packages", p.Spec.Packages, PackagePin.System)
	if p.Spec.Config != nil {
		p.Spec.Config.check(c)
	}
	if p.Spec.Rollout != nil {
		p.Spec.Rollout.check(c)
	}
}

func (m *Members) check(c *checker) {
	if len(m.AWS)+len(m.Azure)+len(m.NodeLabels) == 0 {
		c.add("spec.members", "lists no one", "list aws or azure members or nodeLabels, or remove it to admit by token alone")
	}
	c.labels("spec.members.nodeLabels", m.NodeLabels)
	for _, key := range slices.Sorted(maps.Keys(m.NodeLabels)) {
		if !memberLabelForm.MatchString(key) {
			c.add("spec.members.nodeLabels."+key, "is no label that only others can give a node",
				"use one under node-restriction.kubernetes.io/ or node-role.kubernetes.io/")
		}
	}
	for i, member := range m.AWS {
		field := index("spec.members.aws", i)
		c.match(field+".account", member.Account, accountForm, "the 12 digits of an account")
		if member.Role != "" || member.Group == "" {
			c.match(field+".role", member.Role, roleForm, "an IAM role's name, not its ARN")
		}
		c.require(field+".group", member.Group, utf8.RuneCountInString(member.Group) <= 255 && !strings.Contains(member.Group, ":"),
			"an Auto Scaling group's name, not its ARN")
	}
	for i, member := range m.Azure {
		field := index("spec.members.azure", i)
		c.match(field+".subscription", member.Subscription, uuidForm, "a subscription's UUID")
		c.require(field+".resourceGroup", member.ResourceGroup, isAzureName(member.ResourceGroup), "a resource group's name")
		if member.ScaleSet != "" {
			c.require(field+".scaleSet", member.ScaleSet, isAzureName(member.ScaleSet), "a scale set's name")
		}
	}
}

func (r *Rollout) check(c *checker) {
	const field = "spec.rollout."
	for _, count := range []struct {
		name  string
		value *int32
	}{{"canary", r.Canary}, {"maxFailures", r.MaxFailures}} {
		if count.value != nil && *count.value < 0 {
			c.add(field+count.name, "is negative", "write 0 or more")
		}
	}
	c.duration(field+"soak", r.Soak, 0)
	c.duration(field+"drainTimeout", r.DrainTimeout, time.Second)
	c.duration(field+"rebootTimeout", r.RebootTimeout, time.Second)
	c.duration(field+"retryFor", r.RetryFor, 0)
	if u := r.MaxUnavailable; u != nil {
		ok := u.Type == intstr.Int && u.IntVal > 0 || u.Type == intstr.String && percentForm.MatchString(u.StrVal)
		c.require(field+"maxUnavailable", u.String(), ok, "1 or more, or 1% to 100%")
	}
	if r.Drain != "" {
		oneOf(c, field+"drain", r.Drain, DrainAuto, DrainAlways, DrainNever)
	}
	if r.Promote != "" {
		oneOf(c, field+"promote", r.Promote, PromoteAuto, PromoteManual)
	}
	if r.EmptyDir != "" {
		oneOf(c, field+"emptyDir", r.EmptyDir, EmptyDirBlock, EmptyDirDelete)
	}
	for i, w := range r.Windows {
		at := index(field+"windows", i)
		for n, day := range w.Days {
			oneOf(c, index(at+".days", n), day, "Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
		}
		c.match(at+".start", w.Start, clockForm, "a time of day such as 22:00")
		c.duration(at+".duration", &w.Duration, time.Minute)
		_, err := time.LoadLocation(w.TimeZone)
		c.require(at+".timeZone", w.TimeZone, err == nil && w.TimeZone != "Local", "an IANA zone such as Europe/Berlin")
	}
}

func (c *checker) duration(field string, d *metav1.Duration, least time.Duration) {
	if d != nil && d.Duration < least {
		c.add(field, "is too short", "write "+least.String()+" or more")
	}
}

// isAzureName counts apart, since a counted repeat of these classes compiles to 3 MB in every agent.
func isAzureName(name string) bool {
	return azureNameForm.MatchString(name) && utf8.RuneCountInString(name) <= 90
}
