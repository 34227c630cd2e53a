package cli

import (
	"context"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/imagebuild"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/artifact/mirror"
	"github.com/nodekiln/nodekiln/internal/artifact/mirror/fill"
	"github.com/nodekiln/nodekiln/internal/command"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/command/progress"
	"github.com/nodekiln/nodekiln/internal/rollout"
	"github.com/nodekiln/nodekiln/internal/spec"
)

type mirrored struct {
	fill.Result

	// Mirror is the value of an Image's `mirror`, and of a NodeConfig's `mirror.url`.
	Mirror mirror.Address `json:"mirror"`
	// Agents holds where the mirror has each file of --agent.
	Agents map[string]string `json:"agents,omitempty"`
}

func mirrorCommand() *cobra.Command {
	var (
		conn          connection
		to, servedAt  string
		pools, agents []string
	)
	cmd := &cobra.Command{
		Use: "mirror [FILE...] --to DIR|oci://HOST/REPOSITORY", Short: "Copy all that locks and pools pin to a private store",
		Example: "  nodekiln mirror image.lock pool.yaml --to oci://registry.example/nodekiln\n" +
			"  nodekiln mirror --pool workers --to /srv/www/nodekiln --url https://files.example/nodekiln",
		RunE: func(cmd *cobra.Command, paths []string) error {
			if len(paths)+len(pools)+len(agents) == 0 {
				return exit.Refuse("there is nothing to copy; name a lock, an Image or a KilnPool's file, or give --pool")
			}
			target, setting, err := mirrorAddresses(to, servedAt)
			if err != nil {
				return err
			}
			cache, err := fetch.CacheDir()
			if err != nil {
				return err
			}
			release, err := fetch.Hold(cmd.Context(), cache, cmd.ErrOrStderr())
			if err != nil {
				return err
			}
			defer release()
			files, err := pinnedFiles(cmd, &conn, fetch.Blobs(cache), paths, pools)
			if err != nil {
				return err
			}
			result := mirrored{Mirror: setting, Agents: map[string]string{}}
			for _, agent := range agents {
				digest, err := fetch.Digest(agent)
				if err != nil {
					return exit.Refuse("reading --agent: %w; name the agent's file", err)
				}
				result.Agents[agent] = setting.Locate(digest)
				files = append(files,
					fill.File{Name: agent, SHA256: digest, Get: func(context.Context, io.Writer) (string, error) { return agent, nil }})
			}
			err = progress.Run(cmd.ErrOrStderr(), "copying to the mirror", func(step *progress.Step) (err error) {
				result.Result, err = fill.Copy(cmd.Context(), target, files, step)
				return err
			})
			if err != nil {
				return err
			}
			return command.Print(cmd, result, func(w io.Writer) { result.print(w, agents) })
		},
	}
	conn.addFlags(cmd)
	flags := cmd.Flags()
	flags.StringVar(&to, "to", "", "a folder, or a registry as oci://HOST/REPOSITORY (oci+http:// if it has no TLS)")
	flags.StringVar(&servedAt, "url", "", "the `URL` at which you serve that folder, for the printed settings")
	flags.StringArrayVar(&pools, "pool", nil, "also copy what this pool of the cluster pins, has approved, and would undo to; repeatable")
	flags.StringArrayVar(&agents, "agent", nil, "also copy an agent's `FILE`, for stock images; repeatable")
	return command.WithOutput(cmd)
}

// mirrorAddresses returns where to write, and where others read.
func mirrorAddresses(to, servedAt string) (target, setting mirror.Address, err error) {
	bare := func(text string) *url.URL {
		if u, err := url.Parse(text); err == nil && u.Host != "" && u.User == nil && u.RawQuery+u.Fragment == "" {
			return u
		}
		return &url.URL{}
	}
	target = mirror.Address(to)
	repository, _ := target.Repository()
	switch scheme := bare(servedAt).Scheme; {
	case to == "":
		return "", "", exit.Refuse("--to is missing; name a folder, or oci://HOST/REPOSITORY")
	case !target.IsFolder() && (!strings.Contains(repository, "/") || bare(to).Host == ""):
		return "", "", exit.Refuse("--to is no folder and no oci://HOST/REPOSITORY; " +
			"for a web server, write its folder and give --url, and for credentials, run `docker login`")
	case servedAt != "" && (!target.IsFolder() || scheme != "https" && scheme != "http"):
		return "", "", exit.Refuse("--url goes with a folder, and holds no credentials; write https://HOST/PATH, or drop it")
	case !target.IsFolder():
		return target, target, nil
	case servedAt != "":
		return target, mirror.Address(servedAt), nil
	}
	absolute, err := filepath.Abs(to)
	return target, mirror.Address(absolute), err
}

func pinnedFiles(cmd *cobra.Command, conn *connection, blobs fetch.Cache, paths, pools []string) (files []fill.File, err error) {
	addPool := func(pool *api.KilnPool) {
		previous, _ := rollout.Previous(pool)
		for _, pins := range []rollout.Pins{rollout.PinsOf(pool), rollout.Approved(pool).Pins, previous.Pins} {
			files = append(files, fill.Components(pins, blobs)...)
		}
	}
	for _, path := range paths {
		docs, err := spec.Read(specOf(path))
		if err != nil {
			return nil, err
		}
		for _, doc := range docs {
			switch object := doc.Object.(type) {
			case *api.KilnPool:
				addPool(object)
			case *api.Image:
				pinned, err := imagebuild.Pinned(cmd.Context(), specOf(path), cmd.ErrOrStderr())
				if err != nil {
					return nil, err
				}
				files = append(files, pinned...)
			case *api.Lock:
				return nil, exit.Refuse("%s has no Image beside it, which says where its packages are; name that file", path)
			default:
				fmt.Fprintf(cmd.ErrOrStderr(), "warning: %s\n", doc.Problem("kind", "pins nothing", "leave it out"))
			}
		}
	}
	for _, name := range pools {
		kube, err := conn.open()
		if err != nil {
			return nil, err
		}
		pool, err := getPool(cmd.Context(), kube, name)
		if err == nil {
			err = checkPool(pool)
		}
		if err != nil {
			return nil, err
		}
		addPool(pool)
	}
	return files, nil
}

// specOf returns the Image's file for its lock, and any other path as it is.
func specOf(path string) string {
	if name, isLock := strings.CutSuffix(path, ".lock"); isLock {
		for _, suffix := range []string{".yaml", ".yml"} {
			if _, err := os.Stat(name + suffix); err == nil {
				return name + suffix
			}
		}
	}
	return path
}

func (m mirrored) print(w io.Writer, agents []string) {
	fmt.Fprintf(w, "# %d files copied, %d already there\n# In the Image:\nmirror: %q\n---\n", m.Copied, m.Present, m.Mirror)
	fmt.Fprintf(w, "# In each NodeConfig, with any username, password and ca:\nmirror: {url: %q}\n", m.Mirror)
	if m.Mirror.IsFolder() {
		fmt.Fprintln(w, "# Nodes that do not mount this folder need it served over HTTP, and that URL here.")
	}
	for _, agent := range agents {
		fmt.Fprintf(w, "# For `nodekiln userdata --stock`: --agent %s --agent-url %s\n", printable(agent), m.Agents[agent])
	}
}
