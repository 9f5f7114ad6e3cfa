# The service, with the sandbox runtime built in. Its sandboxes need cgroups and namespaces:
# a VM such as a Fly Machine, or `docker run --privileged`.
# The base is Debian 12, for its Python 3.11, with Node 20.19 or later and npm.
ARG BASE=node:24-bookworm-slim
FROM ${BASE}

RUN apt-get update -qq \
 && apt-get install -y -qq --no-install-recommends ca-certificates libseccomp2 python3 python3-venv tini >/dev/null \
 && rm -rf /var/lib/apt/lists/* /var/cache/apt/*

# Outside /usr and /opt/tollbox, which sandboxes can see.
ENV PATH=/srv/tollbox/bin:$PATH
COPY requirements/app.txt /tmp/
RUN python3 -m venv /srv/tollbox && pip install --quiet --no-cache-dir -r /tmp/app.txt

# The runtime is most of the image. In a layer of its own, it is not built and pushed at each change.
ARG LANGUAGES=all
COPY app/concurrency.py app/units.py /tmp/source/app/
COPY app/sandbox /tmp/source/app/sandbox
COPY client/tollbox/contract /tmp/source/tollbox/contract
COPY scripts/trim_image.sh /tmp/
RUN cd /tmp/source && UV_NO_CACHE=1 python -um app.sandbox /opt/tollbox "$LANGUAGES" \
 && sh /tmp/trim_image.sh /opt/tollbox \
 && rm -rf /tmp/* /root/.npm /root/.cache /var/lib/apt/lists/* /var/cache/apt/*

COPY pyproject.toml README.md /tmp/source/
COPY app /tmp/source/app
COPY client /tmp/source/client
RUN pip install --quiet --no-cache-dir --no-deps /tmp/source \
 && tollbox setup --no-chain --for-image --languages "$LANGUAGES" \
 && rm -rf /tmp/*

ENV TOLLBOX_BACKEND=native TOLLBOX_HOST=0.0.0.0 TOLLBOX_DATA_DIR=/data
VOLUME /data
EXPOSE 3000
# A killed sandbox leaves orphans, which someone must reap.
ENTRYPOINT ["tini", "-s", "--"]
CMD ["tollbox", "serve"]
