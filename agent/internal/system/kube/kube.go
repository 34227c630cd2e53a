// Package kube is a small client of the API server. The generated clients would double the agent's size.
package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/retry"
	"github.com/nodekiln/nodekiln/internal/version"
)

// The paths of collections.
const (
	Nodes     = "/api/v1/nodes"
	KilnNodes = "/apis/" + api.Version + "/kilnnodes"

	KilnPackageSets = "/apis/" + api.Version + "/kilnpackagesets"
	KilnInventories = "/apis/" + api.Version + "/kilninventories"
)

const maxReply = 4 << 20

// Client calls one API server as one user.
type Client struct{ rest *rest.RESTClient }

// Cluster makes clients. Direct is the real one.
type Cluster interface {
	Connect(config rest.Config) (Client, error)
}

// Direct reaches an API server over the node's network.
type Direct struct{}

// Connect contacts nothing yet.
func (Direct) Connect(config rest.Config) (Client, error) {
	if config.Host == "" {
		return Client{}, errors.New("the node knows no API server yet; see `nodekiln-agent status`")
	}
	scheme := runtime.NewScheme()
	metav1.AddToGroupVersion(scheme, schema.GroupVersion{Version: "v1"}) // for the Status in an error
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	config.Timeout, config.QPS, config.UserAgent = cmp.Or(config.Timeout, 15*time.Second), -1, "nodekiln-agent/"+version.Version
	config.WarningHandlerWithContext = rest.NoWarnings{}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return limited{next} })
	client, err := rest.UnversionedRESTClientFor(&config)
	if err != nil {
		return Client{}, fmt.Errorf("making a client of %s: %w", config.Host, err)
	}
	return Client{client}, nil
}

// Close ends the connections of a client that has a dialer of its own. Any other shares them.
func (c Client) Close() { utilnet.CloseIdleConnectionsFor(c.rest.Client.Transport) }

// limited bounds replies, the first of which comes from a server that is not trusted yet.
type limited struct{ next http.RoundTripper }

func (l limited) WrappedRoundTripper() http.RoundTripper { return l.next }

func (l limited) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := l.next.RoundTrip(request)
	if err == nil {
		response.Body = http.MaxBytesReader(nil, response.Body, maxReply)
	}
	return response, err
}

// Get reads the object at a path.
func Get[T any](ctx context.Context, c Client, path string) (*T, error) {
	return decode[T](c.rest.Get().AbsPath(path).Do(ctx))
}

// GetMetadata is Get for an object whose content does not matter.
func GetMetadata(ctx context.Context, c Client, path string) (*metav1.PartialObjectMetadata, error) {
	request := c.rest.Get().AbsPath(path).SetHeader("Accept",
		"application/json;g=meta.k8s.io;v=v1;as=PartialObjectMetadata,application/json")
	return decode[metav1.PartialObjectMetadata](request.Do(ctx))
}

// Count returns how many objects of a collection match a field selector. It asks for a table, which is far smaller than they are.
func Count(ctx context.Context, c Client, collection, selector string) (int, error) {
	request := c.rest.Get().AbsPath(collection).Param("fieldSelector", selector).Param("includeObject", "None")
	table, err := decode[struct{ Rows []struct{} }](request.SetHeader("Accept", "application/json;g=meta.k8s.io;v=v1;as=Table").Do(ctx))
	if err != nil {
		return 0, err
	}
	return len(table.Rows), nil
}

// ListMetadata returns the metadata of the objects of a collection that match a field selector.
func ListMetadata(ctx context.Context, c Client, collection, selector string) ([]metav1.PartialObjectMetadata, error) {
	request := c.rest.Get().AbsPath(collection).Param("fieldSelector", selector)
	request.SetHeader("Accept", "application/json;g=meta.k8s.io;v=v1;as=PartialObjectMetadataList")
	list, err := decode[metav1.PartialObjectMetadataList](request.Do(ctx))
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}

// Create posts an object, and returns it as the server stored it.
func Create[T any](ctx context.Context, c Client, path string, object *T) (*T, error) {
	body, err := json.Marshal(object)
	if err != nil {
		return nil, err
	}
	return decode[T](c.rest.Post().AbsPath(path).SetHeader("Content-Type", runtime.ContentTypeJSON).Body(body).Do(ctx))
}

// Patch changes the object at a path.
func Patch[T any](ctx context.Context, c Client, path string, kind types.PatchType, patch T) error {
	body, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	return c.rest.Patch(kind).AbsPath(path).Body(body).Do(ctx).Error()
}

func decode[T any](result rest.Result) (*T, error) {
	if err := result.Error(); err != nil {
		return nil, err
	}
	body, _ := result.Raw() // its error is the one above
	object := new(T)
	if err := json.Unmarshal(body, object); err != nil {
		return nil, fmt.Errorf("reading the reply: %w", err)
	}
	return object, nil
}

// ServerTime returns the time by a server's own word.
// It sends no credential and verifies nothing, since a wrong clock fails every certificate.
func ServerTime(ctx context.Context, cluster Cluster, server string) (time.Time, error) {
	c, err := cluster.Connect(rest.Config{Host: server, Timeout: 5 * time.Second, TLSClientConfig: rest.TLSClientConfig{Insecure: true}})
	if err != nil {
		return time.Time{}, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, strings.TrimRight(server, "/")+"/livez", nil)
	if err != nil {
		return time.Time{}, err
	}
	response, err := c.rest.Client.Do(request)
	if err != nil {
		return time.Time{}, err
	}
	defer response.Body.Close()
	return http.ParseTime(response.Header.Get("Date"))
}

// Skew says how far this machine's clock is from a server's, to the minute. It is empty if that is under one.
func Skew(clock retry.Clock, server time.Time) string {
	ahead, direction := clock.Since(server), "ahead of"
	if ahead < 0 {
		direction = "behind"
	}
	if ahead.Abs() < time.Minute {
		return ""
	}
	return fmt.Sprintf("this machine's clock is %.0f minutes %s the API server's", ahead.Abs().Minutes(), direction)
}
