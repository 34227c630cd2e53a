package cli

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/imagebuild"
	"github.com/nodekiln/nodekiln/internal/command"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/rollout"
)

type retireOptions struct {
	builds              []string
	now, cancel, dryRun bool
}

func retireCommand() *cobra.Command {
	var o retireOptions
	cmd := poolCommand("retire", "Drain the nodes of other builds, and have their owner replace them", o.run)
	cmd.Example = "  nodekiln rollout retire workers --build out/aws-amd64\n  nodekiln rollout retire workers --dry-run"
	cmd.Flags().StringSliceVar(&o.builds, "build", nil,
		"keep the nodes of this build, given by its `ID` or its folder (repeatable; default: that of the newest node)")
	cmd.Flags().BoolVar(&o.now, "now", false, "ignore the pool's maintenance windows, for these nodes")
	cmd.Flags().BoolVar(&o.cancel, "cancel", false, "withdraw the request; a removal that has begun goes on")
	cmd.Flags().BoolVar(&o.dryRun, "dry-run", false, dryRunUsage)
	return command.WithConfirmation(cmd)
}

func (o *retireOptions) run(cmd *cobra.Command, c *poolSelection) error {
	if o.cancel && (o.builds != nil || o.now || o.dryRun) {
		return exit.Refuse("--cancel takes no --build, --now or --dry-run; drop those")
	} else if o.cancel {
		return c.editPools(cmd, "no more nodes are retired", func(pool *api.KilnPool) error {
			delete(pool.Annotations, rollout.RetireKey)
			return nil
		})
	}
	given, err := buildIDs(o.builds)
	if err != nil {
		return err
	}
	s, err := takeSurvey(cmd.Context(), &c.conn, c.kube)
	if err != nil {
		return err
	}
	var lines []string
	edited, err := c.edited(func(pool *api.KilnPool) error {
		line, err := o.request(pool, given, s)
		lines = append(lines, line)
		return err
	})
	if err != nil {
		return err
	} else if o.dryRun {
		return showPlans(cmd, c.kube, s, edited)
	}
	warning := strings.Join(lines, " ") + " What is on their disks is lost."
	if err := command.Confirm(cmd, warning, "see the nodes with --dry-run"); err != nil {
		return err
	}
	return c.write(cmd, "retiring", edited)
}

// request returns a sentence that says what it asks for.
func (o *retireOptions) request(pool *api.KilnPool, builds []string, s survey) (string, error) {
	if neverDrains(pool) {
		return "", exit.Refuse("it has `drain: Never`, and no node is retired without a drain; set rollout.drain to Auto")
	}
	if builds == nil {
		builds = newestBuilds(s.nodes[pool.Name])
	}
	if len(builds) == 0 || slices.ContainsFunc(builds, func(id string) bool { return !buildForm.MatchString(id) }) {
		return "", exit.Refuse("its newest node has no build id, so the wanted one is not known; name it with --build")
	}
	words := []string{timestamp()}
	for _, id := range builds {
		words = append(words, rollout.RetireBuild+id)
	}
	if o.now {
		words = append(words, rollout.RetireNow)
	}
	annotate(pool, rollout.RetireKey, strings.Join(words, ","))
	nodes := s.plan(pool).Nodes
	all := len(nodes)
	leaving := len(slices.DeleteFunc(nodes, func(n rollout.Standing) bool { return !n.Retires() }))
	return fmt.Sprintf("In %s, %d of %d nodes are not of the build %s, and are drained and removed.",
		pool.Name, leaving, all, strings.Join(builds, " or ")), nil
}

var buildForm = regexp.MustCompile(`^[0-9a-f]{16}$`)

// buildIDs takes ids, builds' folders, and folders of those.
func buildIDs(given []string) (ids []string, err error) {
	for _, text := range given {
		if _, err := os.Stat(text); err != nil && buildForm.MatchString(text) {
			ids = append(ids, text)
			continue
		} else if err != nil {
			return nil, exit.Refuse("--build %q is no id and no folder; "+
				"give the folder that `nodekiln build` wrote, or the id in its manifest", text)
		}
		dirs := []string{text}
		if inner, _ := filepath.Glob(filepath.Join(text, "*", "manifest.json")); inner != nil { // else it is a build's own
			dirs = nil
			for _, manifest := range inner {
				dirs = append(dirs, filepath.Dir(manifest))
			}
		}
		for _, dir := range dirs {
			id, err := imagebuild.BuildID(dir)
			if err != nil {
				return nil, err
			}
			ids = append(ids, id)
		}
	}
	return ids, nil
}

// newestBuilds returns that of the newest node of each architecture.
func newestBuilds(nodes []rollout.Node) (builds []string) {
	newest := map[api.Arch]rollout.Node{}
	for _, n := range nodes {
		arch := n.Record.Status.Image.Arch
		if other, known := newest[arch]; n.Node != nil && arch != "" &&
			(!known || n.Node.CreationTimestamp.After(other.Node.CreationTimestamp.Time)) {
			newest[arch] = n
		}
	}
	for _, arch := range slices.Sorted(maps.Keys(newest)) {
		builds = append(builds, newest[arch].Record.Status.Image.Build)
	}
	return builds
}
