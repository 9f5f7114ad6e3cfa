# The Docker backend's image. `tollbox setup` assembles the context.
# The base is Debian 12, for its Python 3.11, with Node 20.19 or later.
ARG BASE=node:24-bookworm-slim
FROM ${BASE}
ARG DEBIAN_PACKAGES
RUN apt-get update -qq \
 && apt-get install -y -qq --no-install-recommends python3 python3-venv e2fsprogs mount netbase \
      ca-certificates ${DEBIAN_PACKAGES} >/dev/null \
 && rm -rf /var/lib/apt/lists/*
COPY requirements.txt authorities.pem /tmp/
RUN python3 -m venv /opt/tollbox/python \
 && /opt/tollbox/python/bin/pip install -q --no-cache-dir --cert /tmp/authorities.pem -r /tmp/requirements.txt \
 && rm /tmp/requirements.txt /tmp/authorities.pem
COPY node_modules /opt/tollbox/node_modules
COPY finish.sh /opt/tollbox/
COPY inside /opt/tollbox/inside
RUN sh /opt/tollbox/finish.sh /opt/tollbox "$(command -v node)" \
 && sed -i '/:1000:/d' /etc/passwd /etc/group \
 && echo 'sandbox:x:1000:1000::/tmp/home:/bin/bash' >>/etc/passwd \
 && echo 'sandbox:x:1000:' >>/etc/group \
 && ln -s /opt/tollbox/node_modules /node_modules \
 && mkdir /sandbox
ENTRYPOINT []
