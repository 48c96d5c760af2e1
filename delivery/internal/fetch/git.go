package fetch

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/format/pktline"
	"github.com/go-git/go-git/v5/plumbing/protocol/packp"
	"github.com/go-git/go-git/v5/plumbing/protocol/packp/capability"
	"github.com/go-git/go-git/v5/plumbing/protocol/packp/sideband"

	"github.com/perch-delivery/perch/config"
)

// gitSession is one talk with git-upload-pack. go-git writes and reads the messages, but its transports are not used:
// they read the machine's SSH settings, dial past the guard, and take a pack of any size.
type gitSession interface {
	// advertisement is read first.
	advertisement(ctx context.Context) (io.Reader, error)
	upload(ctx context.Context, request []byte) (io.Reader, error)
	close()
}

// gitRemote is a repository that is allowed, with its credentials read.
type gitRemote struct {
	location
	open func() gitSession
}

func (c *Client) gitLocation(source *config.GitSource) (location, error) {
	l, err := parseLocation(source.URL)
	if err == nil && l.scheme == "oci" {
		err = errors.New("oci:// is a registry: give it as oci.url")
	}
	if err == nil {
		err = c.allow(l)
	}
	if err != nil {
		return l, fmt.Errorf("git.url: %w", err)
	}
	return l, nil
}

func (c *Client) gitRemote(ctx context.Context, source *config.GitSource, secrets Secrets) (*gitRemote, error) {
	l, err := c.gitLocation(source)
	if err != nil {
		return nil, err
	}
	remote := &gitRemote{location: l}
	s, err := readSecret(ctx, secrets, source.SecretName)
	if err == nil && l.scheme == "ssh" {
		remote.open, err = c.overSSH(l, s)
	} else if err == nil {
		remote.open, err = c.overHTTP(l, s)
	}
	if err != nil {
		return nil, fmt.Errorf("git.secretName: %w", err)
	}
	return remote, nil
}

func (r *gitRemote) explain(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		err = ctx.Err()
	}
	return fmt.Errorf("git.url: %w", explain(r.authority(), err))
}

func advertised(ctx context.Context, session gitSession) (*packp.AdvRefs, error) {
	text, err := session.advertisement(ctx)
	if err != nil {
		return nil, err
	}
	refs := packp.NewAdvRefs()
	err = refs.Decode(text)
	if errors.Is(err, packp.ErrEmptyAdvRefs) || err == nil && refs.IsEmpty() {
		return nil, fault("the repository is empty: push a commit")
	}
	return refs, err
}

func (c *Client) resolveGit(ctx context.Context, source *config.GitSource, secrets Secrets) (Ref, error) {
	if source.Commit != "" {
		_, err := c.gitLocation(source)
		return Ref{ID: source.Commit}, err
	}
	remote, err := c.gitRemote(ctx, source, secrets)
	if err != nil {
		return Ref{}, err
	}
	session := remote.open()
	defer session.close()
	refs, err := advertised(ctx, session)
	if err != nil {
		return Ref{}, remote.explain(ctx, err)
	}
	return chooseRef(source, refs)
}

func chooseRef(source *config.GitSource, refs *packp.AdvRefs) (Ref, error) {
	find := func(field, prefix, name string) (Ref, error) {
		for _, ids := range []map[string]plumbing.Hash{refs.Peeled, refs.References} {
			if id, found := ids[prefix+name]; found {
				return Ref{ID: id.String(), Name: name}, nil
			}
		}
		return Ref{}, fmt.Errorf("git.%s: the repository has no %[1]s %s: push it, or correct the name", field, quote(name))
	}
	switch {
	case source.Branch != "":
		return find("branch", "refs/heads/", source.Branch)
	case source.Tag != "":
		return find("tag", "refs/tags/", source.Tag)
	case source.Semver != "":
		var tags []string
		for name := range refs.References {
			if tag, is := strings.CutPrefix(name, "refs/tags/"); is {
				tags = append(tags, tag)
			}
		}
		tag, err := highest(tags, source.Semver)
		if err != nil {
			return Ref{}, fmt.Errorf("git.semver: %w", err)
		}
		return find("tag", "refs/tags/", tag)
	case refs.Head == nil:
		return Ref{}, errors.New("git.branch: the repository has no default branch: name one")
	}
	head := Ref{ID: refs.Head.String()}
	for _, link := range refs.Capabilities.Get(capability.SymRef) {
		if branch, is := strings.CutPrefix(link, "HEAD:refs/heads/"); is {
			head.Name = branch
		}
	}
	return head, nil
}

// errDeclined is for a server that took a request and sent no pack, as it does for a commit that it will not hand out.
var errDeclined = errors.New("the server declined")

func (c *Client) fetchGit(ctx context.Context, source *config.GitSource, ref Ref, secrets Secrets) (*Snapshot, error) {
	if !plumbing.IsHash(ref.ID) {
		return nil, fmt.Errorf("git.commit: %s is not a commit id: write all 40 hexadecimal digits", quote(ref.ID))
	}
	remote, err := c.gitRemote(ctx, source, secrets)
	if err != nil {
		return nil, err
	}
	id := plumbing.NewHash(ref.ID)
	objects, err := c.downloadCommit(ctx, remote, id)
	if err != nil {
		return nil, remote.explain(ctx, err)
	}
	if objects[id].kind != plumbing.CommitObject {
		return nil, fmt.Errorf("git.commit: no branch or tag of the repository leads to the commit %s: push it, or choose another", id)
	}
	snapshot, err := objects.checkOut(id, ref.Name, c.maxSize())
	if err != nil {
		return nil, fmt.Errorf("git.url: %w", err)
	}
	return snapshot, nil
}

// downloadCommit may give objects that lack the commit, if the repository does.
func (c *Client) downloadCommit(ctx context.Context, remote *gitRemote, id plumbing.Hash) (gitObjects, error) {
	var isTip, anyCommit bool
	objects, err := c.download(ctx, remote, func(refs *packp.AdvRefs) *packp.UploadPackRequest {
		request := wantCommit(refs, id)
		isTip = slices.Contains(slices.Collect(maps.Values(refs.References)), request.Wants[0])
		anyCommit = refs.Capabilities.Supports(capability.AllowReachableSHA1InWant)
		return request
	})
	_, saidNo := errors.AsType[*pktline.ErrorLine](err)
	switch {
	case !errors.Is(err, errDeclined) || isTip || anyCommit && !saidNo:
		return objects, err
	case anyCommit:
		return nil, nil
	}
	// This server may hand out only what a branch or tag points at, so an older commit has to come with the history.
	if objects, err = c.download(ctx, remote, wantHistory); errors.Is(err, ErrTooLarge) {
		return nil, fault("the server does not hand out the commit %s alone, and with its history %w", id, explain("", err))
	}
	return objects, err
}

func newRequest(refs *packp.AdvRefs) *packp.UploadPackRequest {
	request := packp.NewUploadPackRequestFromCapabilities(refs.Capabilities)
	request.Capabilities.Delete(capability.ThinPack)
	if refs.Capabilities.Supports(capability.NoProgress) {
		_ = request.Capabilities.Set(capability.NoProgress)
	}
	return request
}

func wantCommit(refs *packp.AdvRefs, id plumbing.Hash) *packp.UploadPackRequest {
	request := newRequest(refs)
	request.Wants = []plumbing.Hash{id}
	for name, peeled := range refs.Peeled {
		// Every server hands out an annotated tag, but not the commit behind it.
		if tag, found := refs.References[name]; found && peeled == id {
			request.Wants[0] = tag
		}
	}
	if refs.Capabilities.Supports(capability.Shallow) {
		_ = request.Capabilities.Set(capability.Shallow)
		request.Depth = packp.DepthCommits(1)
	}
	return request
}

func wantHistory(refs *packp.AdvRefs) *packp.UploadPackRequest {
	request := newRequest(refs)
	for name, id := range refs.References {
		if strings.HasPrefix(name, "refs/heads/") || strings.HasPrefix(name, "refs/tags/") {
			request.Wants = append(request.Wants, id)
		}
	}
	plumbing.HashesSort(request.Wants)
	request.Wants = slices.Compact(request.Wants)
	return request
}

func (c *Client) download(ctx context.Context, remote *gitRemote, want func(*packp.AdvRefs) *packp.UploadPackRequest) (gitObjects, error) {
	session := remote.open()
	defer session.close()
	refs, err := advertised(ctx, session)
	if err != nil {
		return nil, err
	}
	request := want(refs)
	var text bytes.Buffer
	if err := request.UploadRequest.Encode(&text); err != nil {
		return nil, err
	}
	text.WriteString("0009done\n")
	answer, err := session.upload(ctx, text.Bytes())
	if err != nil {
		return nil, err
	}
	response := packp.NewUploadPackResponse(request)
	if err := response.Decode(io.NopCloser(answer)); err != nil {
		return nil, errors.Join(errDeclined, err)
	}
	var pack io.Reader = response
	if request.Capabilities.Supports(capability.Sideband64k) {
		pack = sideband.NewDemuxer(sideband.Sideband64k, response)
	} else if request.Capabilities.Supports(capability.Sideband) {
		pack = sideband.NewDemuxer(sideband.Sideband, response)
	}
	buffered := bufio.NewReader(pack)
	if _, err := buffered.Peek(1); err != nil {
		return nil, errors.Join(errDeclined, err)
	}
	return readPack(buffered, c.maxSize())
}
