package main

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	kubeconfig "k8s.io/client-go/tools/clientcmd/api"

	"github.com/nodekiln/nodekiln/test/internal/lab"
)

// controller is the real program.
type controller struct {
	pid  int
	stop func()
}

// startController gives it its service account's rights, and nothing stands between it and the API server.
func startController(t lab.T, c *lab.Cluster) controller {
	file := lab.Dir(t, "controller") + "/kubeconfig"
	lab.Must(t, clientcmd.WriteToFile(kubeconfig.Config{
		Clusters: map[string]*kubeconfig.Cluster{"lab": {Server: c.Join.Server, CertificateAuthorityData: c.Admin.CAData}},

		AuthInfos: map[string]*kubeconfig.AuthInfo{
			"lab": {Token: c.Kubectl("create", "token", "-n", "nodekiln-system", "nodekiln-controller", "--duration", "24h").Out(t)},
		},

		Contexts:       map[string]*kubeconfig.Context{"lab": {Cluster: "lab", AuthInfo: "lab"}},
		CurrentContext: "lab",
	}, file))
	cmd := lab.Command("nodekiln-controller", "--metrics-address", "0", "--health-address", "0")
	cmd.Env = append(os.Environ(), "KUBECONFIG="+file)
	kill := lab.Start(t, cmd)
	return controller{cmd.Process.Pid, func() {
		kill()
		c.Kubectl("delete", "lease", "-n", "nodekiln-system", "nodekiln-controller").Out(t) // or the next one would wait for it
	}}
}

func (c controller) read(t lab.T, file string) string {
	return lab.ReadFile(t, fmt.Sprintf("/proc/%d/%s", c.pid, file))
}

// cpu returns the time that it has spent, in user space and in the kernel.
func (c controller) cpu(t lab.T) (spent time.Duration) {
	for _, field := range strings.Fields(c.read(t, "stat"))[13:15] {
		ticks, err := strconv.Atoi(field)
		lab.Must(t, err)
		spent += time.Duration(ticks) * 10 * time.Millisecond
	}
	return spent
}

// settle waits until it has nothing left to do.
func (c controller) settle(t lab.T) {
	lab.Eventually(t, "the controller to rest", func() error {
		before := c.cpu(t)
		time.Sleep(2 * time.Second)
		if spent := c.cpu(t) - before; spent > 20*time.Millisecond {
			return fmt.Errorf("it spent %s in 2s", spent)
		}
		return nil
	})
}
