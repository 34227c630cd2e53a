package imagebuild

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/url"
	"os"
	"strings"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/distros"
	"github.com/nodekiln/nodekiln/imagebuild/compat"
	"github.com/nodekiln/nodekiln/imagebuild/internal/custom"
	"github.com/nodekiln/nodekiln/imagebuild/internal/layer"
	"github.com/nodekiln/nodekiln/imagebuild/internal/lock"
	"github.com/nodekiln/nodekiln/imagebuild/internal/project"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/artifact/oci"
	"github.com/nodekiln/nodekiln/internal/artifact/release"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/node/stock"
	"github.com/nodekiln/nodekiln/internal/node/store"
	"github.com/nodekiln/nodekiln/internal/rollout/versions"
	"github.com/nodekiln/nodekiln/internal/userdata"
	"github.com/nodekiln/nodekiln/units/filetree"
)

// StockOptions are the arguments of `nodekiln userdata --stock`.
type StockOptions struct {
	Spec string
	// Arch may be empty if the spec has only one.
	Arch api.Arch
	// Agents are tried as in Build. The one that fits gives the digest of what AgentURL must serve.
	Agents   []string
	AgentURL string
	Config   *api.NodeConfig
	Progress io.Writer
}

const maxStockFile = 1 << 20

// Stock returns what user data needs to bring an Image's node layer to a vendor's unmodified image.
func Stock(ctx context.Context, o StockOptions) (userdata.Stock, error) {
	var s userdata.Stock
	p, err := project.Load(o.Spec, o.Progress)
	if err != nil {
		return s, err
	}
	if o.Arch == "" && len(p.Image.Archs) == 1 {
		o.Arch = p.Image.Archs[0]
	}
	target, ok := p.TargetFor(o.Arch)
	if !ok {
		return s, exit.Refuse("user data serves one architecture; give --arch one of %v", p.Image.Archs)
	}
	s = userdata.Stock{
		Format: target.Recipe.UserData, Platforms: p.Image.Platforms, AgentURL: strings.ReplaceAll(o.AgentURL, "{arch}", string(o.Arch)),
		Links: map[string]string{},
	}
	if u, err := url.Parse(s.AgentURL); err != nil || u.Host == "" || u.User != nil || u.Scheme != "https" && u.Scheme != "http" {
		return s, exit.Refuse("--agent-url is not a URL without credentials; write https://HOST/PATH, where nodes can download the agent")
	}
	if problems := checkStock(p, target, o.Config); len(problems) > 0 {
		return s, problems
	}
	agent, err := layer.FindAgent(o.Agents, target)
	if err != nil {
		return s, err
	}
	if s.AgentSHA256, err = fetch.Digest(agent); err != nil {
		return s, fmt.Errorf("reading the agent: %w", err)
	}
	// The distro's own runtime and updater must be off before they first start.
	for _, file := range target.Recipe.Files {
		if file.Target == "/dev/null" {
			s.Links[file.Path] = file.Target
		}
	}
	unhold, err := p.HoldCache(ctx)
	if err != nil {
		return s, err
	}
	defer unhold()
	pins, err := layerPins(ctx, p)
	if err != nil {
		return s, err
	}
	plan, err := stockPlan(ctx, p, pins, target)
	if err == nil {
		s.Plan, err = json.Marshal(plan)
	}
	return s, err
}

// layerPins returns the lock or, if there is none, today's pins for all but the base.
func layerPins(ctx context.Context, p *project.Project) (*api.Lock, error) {
	plan, err := lock.NewPlan(p, nil)
	if err != nil {
		return nil, err
	}
	if plan.Old.Kind == "" {
		fmt.Fprintf(p.Progress, "warning: there is no %s, so another run may get other bytes; run `nodekiln lock %s`\n", p.LockPath(),
			p.Path)
		return plan.Next, plan.ResolveLayer(ctx)
	}
	if stale := plan.Stale(); stale != nil {
		return nil, stale
	}
	return plan.Next, nil
}

const buildOrBake = "remove it, or use `nodekiln build` or `nodekiln bake`"

var unfitForStock = []compat.Unfit{
	{Field: "packages", Cause: "a node never runs apt at boot", Remedy: buildOrBake},
	{Field: "repositories", Cause: "a node never runs apt at boot", Remedy: "remove it, or use `nodekiln build`"},
	{Field: "kernel.package", Cause: "the vendor's kernel runs already", Remedy: "remove it, or use `nodekiln build`"},
	{Field: "kernel.signingKey", Cause: "the key would travel in the user data", Remedy: "remove it, or use `nodekiln build`"},
	{Field: "kernel.args", Cause: "the vendor's kernel runs already", Remedy: buildOrBake},
	{Field: "kernel.blockedModules", Cause: "the vendor's kernel may have loaded them already", Remedy: buildOrBake},
	{Field: "users", Cause: "on a stock image, the user data makes the accounts", Remedy: "list them in a file for --merge"},
	{Field: "hooks", Cause: "a hook runs while an image is made", Remedy: "give the script to --merge"},
	{Field: "trustedCAs", Cause: "a stock image downloads before it has the Image's files", Remedy: "use the NodeConfig's trustedCAs"},
	{Field: "hardening", Cause: "cis needs packages, and a node never runs apt at boot", Remedy: "remove it, or use `nodekiln build`"},
}

func checkStock(p *project.Project, target project.Target, config *api.NodeConfig) (problems api.Problems) {
	refuse := func(field, cause, remedy string) { problems = append(problems, p.Doc.Problem(field, cause, remedy)) }
	const local = "a stock image cannot read a file of this machine"
	for _, name := range p.Pinned() {
		if release.IsLocal(release.Location(name, p.Pin(name), target.Arch)) {
			refuse(project.PinField(name)+".url", local, "serve it over HTTP, and name that URL")
		}
	}
	for i, source := range append([]string{p.Image.SandboxImage}, p.Image.Images...) {
		if api.IsImageArchive(source) {
			refuse(project.ImageField(i), local, "push it to a registry, and name that reference")
		}
	}
	problems = append(problems, compat.Refuse(p.Image, p.Doc, unfitForStock...)...)
	if kubelet := p.Image.Components[api.Kubelet].Version; target.Recipe.CgroupV1 && versions.RefusesCgroupV1(kubelet, config.Kubelet) {
		refuse("components.kubelet.version",
			fmt.Sprintf("kubelet %s exits on cgroup v1, which the vendor's %s %s boots with", kubelet, p.Image.Distro, p.Image.Release),
			"use `nodekiln build` or `nodekiln bake`, which turn cgroup v2 on, or a later release")
	}
	return problems
}

func stockPlan(ctx context.Context, p *project.Project, pins *api.Lock, target project.Target) (stock.Plan, error) {
	arch := target.Arch
	plan := stock.Plan{
		Format: stock.Format, Components: map[api.ComponentName]stock.Component{},
		Image: p.Describe(pins, pins.Release, arch),
	}
	if problems := p.CheckSigned(pins, arch); problems != nil {
		return plan, problems
	}
	for name, pin := range pins.Components {
		plan.Components[name] = stock.Component{
			Release: api.Release{Version: pin.Version, SHA256: pin.SHA256[arch]}, URL: release.Location(name, pin, arch),
		}
	}
	for _, image := range pins.Images {
		name, err := oci.Normalize(image.Source)
		if err != nil {
			return plan, err
		}
		plan.Image.Archives = append(plan.Image.Archives, store.Archive{SHA256: image.SHA256[arch], Names: []string{name}, Pull: true})
	}
	var err error
	plan.Files, err = stockFiles(ctx, p, target.Recipe)
	return plan, err
}

// stockFiles returns each file with its content, since it travels in the user data.
func stockFiles(ctx context.Context, p *project.Project, recipe distros.Recipe) ([]filetree.Entry, error) {
	files, err := p.Files(ctx, io.Discard)
	if err != nil {
		return nil, err
	}
	for i, file := range files {
		field := fmt.Sprintf("files[%d].source", file.Index)
		if info, err := os.Stat(file.Source); err == nil && info.Size() > maxStockFile {
			return nil, api.Problems{p.Doc.Problem(field, "is over 1 MiB, and would travel in the user data", buildOrBake)}
		}
		if file.Source != "" {
			if files[i].Content, err = os.ReadFile(file.Source); err != nil {
				return nil, fmt.Errorf("reading %s: %w", file.Path, err)
			}
			files[i].Source = ""
		}
	}
	return custom.Entries(p, recipe, files, nil)
}
