package lab

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/nodekiln/nodekiln/api"
)

// Playground is where docs/tutorial.md takes place: a cluster with no controller, and a folder with three files to begin from.
type Playground struct {
	project Project
	// home comes first on the shell's PATH.
	home   string
	env    []string
	starts chan nodeStart
}

// nodeStart is one run of the program start-node.
type nodeStart struct {
	name, disk, userData string
	done                 chan struct{}
}

// startNode stands in for a cloud's command that starts a machine.
const startNode = `#!/bin/sh -e
[ $# = 3 ] && [ -f "$2/disk.raw" ] && [ -f "$3" ] || { echo "usage: start-node NAME DISK-FOLDER USER-DATA" >&2; exit 2; }
exec curl -fsS --noproxy '*' --data-urlencode "name=$1" --data-urlencode "disk=$(realpath "$2")" --data-urlencode "data@$3" %s
`

// NewPlayground starts the cluster.
func NewPlayground(t T) *Playground {
	t.Helper()
	c := NewCluster(t)
	c.AddControlPlaneNode(t, "control-plane")
	p := &Playground{project: LockedProject(t), starts: make(chan nodeStart)}

	config := ContainerConfig(api.Cluster{}, "web")
	settings, err := yaml.Marshal(struct {
		Kubelet    api.KubeletSettings    `json:"kubelet"`
		Containerd api.ContainerdSettings `json:"containerd"`
	}{config.Kubelet, config.Containerd})
	Must(t, err)
	WriteFile(t, p.project.Path("node.yaml"), "apiVersion: "+api.Version+"\nkind: NodeConfig\npool: web\ncloud: none\n"+
		fmt.Sprintf("cluster:\n  server: %s\n  caHash: %s\n  token: TOKEN\n", c.Join.Server, c.Join.CAHash)+
		"# These two are needed only because the node shares this machine's kernel and disk.\n"+string(settings))
	WriteFile(t, p.project.Path("pool.yaml"), ReadFile(t, Repository(t, "examples/lab/pool.yaml"))+"  rollout:\n    soak: 10s\n")

	own := Dir(t, "playground")
	p.home = own
	WriteFile(t, own+"/kubeconfig", ReadFile(t, c.Kubeconfig()))
	WriteFile(t, own+"/start-node", fmt.Sprintf(startNode, ServeLocally(t, http.HandlerFunc(p.askToStart))))
	Must(t, os.Chmod(own+"/start-node", 0o755))
	Run("chown", "-hR", fmt.Sprint(nobody), own, string(p.project)).Out(t)
	p.env = []string{
		"PATH=" + own + ":" + os.Getenv("PATH"), "HOME=" + own, "KUBECONFIG=" + own + "/kubeconfig", "NODEKILN_CACHE=" + Cache(),
		"TERM=" + os.Getenv("TERM"), "PS1=playground$ ", "SERVER=" + c.Join.Server, "FILES=" + ServeFolder(t, work("parts")),
	}
	return p
}

// Use makes that program the shell's nodekiln.
func (p *Playground) Use(t T, nodekiln string) {
	t.Helper()
	Must(t, os.Symlink(nodekiln, p.home+"/nodekiln"))
}

// askToStart hands the request to Run, since only the goroutine of a T may fail it.
func (p *Playground) askToStart(w http.ResponseWriter, r *http.Request) {
	start := nodeStart{r.FormValue("name"), r.FormValue("disk"), r.FormValue("data"), make(chan struct{})}
	p.starts <- start
	<-start.done
	fmt.Fprintln(w, start.name, "has started")
}

// Shell prepares bash in the folder, as an unprivileged user.
func (p *Playground) Shell(args ...string) *exec.Cmd {
	user := fmt.Sprintf("--reuid=%d --regid=%[1]d --clear-groups bash --norc", nobody)
	cmd := Command("setpriv", append(strings.Fields(user), args...)...)
	cmd.Dir, cmd.Env = string(p.project), p.env
	return cmd
}

// Run runs a Shell to its end, and starts the nodes that it asks for.
func (p *Playground) Run(t T, shell *exec.Cmd) error {
	t.Helper()
	ended := make(chan error, 1)
	go func() { ended <- shell.Run() }()
	for {
		select {
		case err := <-ended:
			return err
		case start := <-p.starts:
			func() {
				defer close(start.done)
				NewContainer(t, Disk(start.disk), start.name, WithUserData(t, start.userData))
			}()
		}
	}
}
