# make dist && docker build -f deploy/Dockerfile -t berth:0.1.0 dist
#
# Jobs run in the agent's container, so sites add their software and users in an image built on this one.
ARG BASE=debian:12-slim
FROM $BASE
COPY *.deb /tmp/packages/
RUN dpkg --install /tmp/packages/*.deb && rm -r /tmp/packages
USER 64030:64030
CMD ["berth-controller"]
