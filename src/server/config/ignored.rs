//! ZooKeeper's settings that have no meaning here. They are accepted in silence, and listed in the
//! reference with the reason. A row of the table wins over a wildcard in this list.

/// A reason, and the space-separated names that it covers. A final `*` matches any ending.
pub const GROUPS: &[(&str, &str)] = &[
    (
        "The log has segments of a fixed size, and each flush covers every write that waits.",
        "preAllocSize txnLogSizeLimitInKb flushDelay maxWriteQueuePollTime maxBatchSize syncEnabled \
         observer.syncEnabled",
    ),
    (
        "They shape ZooKeeper's file format. Rookery has its own, and imports every variant of ZooKeeper's.",
        "snapshot.compression.method digest.enabled closeSessionTxn.enabled serializeLastProcessedZxid.enabled \
         jute.maxbuffer.extrasize",
    ),
    (
        "There is one network layer and one thread for each stage, with no pool or cache to size.",
        "serverCnxnFactory nio.numWorkerThreads nio.directBufferBytes nio.shutdownTimeout \
         netty.advancedFlowControl.enabled commitProcessor.* maxResponseCacheSize maxGetChildrenResponseCacheSize \
         intBufferStartingSizeBytes enableEagerACLCheck metricsProvider.numWorkerThreads \
         metricsProvider.maxQueueSize metricsProvider.workerShutdownTimeoutMs",
    ),
    (
        "There is one watch table, which drops a connection's watches when it closes.",
        "watchManagerName watcherCleanThreadsNum watcherCleanThreshold watcherCleanIntervalInSeconds \
         maxInProcessingDeadWatchers bitHashCacheSize",
    ),
    (
        "They tune ZooKeeper's election and replication. Rookery uses Raft, and every member follows the leader \
         directly.",
        "electionAlg electionPortBindRetry fastleader.* connectToLearnerMasterLimit leaderConnectDelayDuringRetryMs \
         quorumCnxnTimeoutMs quorum.cnxn.threads.size tcpKeepAlive commitLogCount snapshotSizeFactor \
         forceSnapshotSync leader.* learner.* follower.skipLearnerRequestToNextProcessor \
         forward_learner_requests_to_commit_processor_disabled observerMasterPort observerMaster.sizeLimit \
         observer.reconnectDelayMs observer.election.DelayMs messageTracker.*",
    ),
    (
        "There is one TLS library, which tells TLS from plain text by the first byte.",
        "ssl.sslProvider ssl.quorum.sslProvider ssl.handshakeDetectionTimeoutMillis \
         ssl.quorum.handshakeDetectionTimeoutMillis netty.server.earlyDropSecureConnectionHandshakes",
    ),
    ("The server reads its keytab for each client, and has no ticket to renew.", "jaasLoginRenew kinit"),
    ("Each member has one address; a `server.N` line with several stops the start.", "multiAddress.*"),
    (
        "They concern the JVM, its logging or its diagnostics. Rookery logs to standard error.",
        "jvm.pause.* jmx.* log.* root.logger console.threshold tracelog.* pathStats.* fips-mode",
    ),
    (
        "They configure the Java client, which shares `JVMFLAGS` with the server.",
        "clientCnxnSocket client.secure disableAutoWatchReset request.timeout sasl.client sasl.client.* \
         sasl.clientconfig server.principal server.realm",
    ),
    (
        "ZooKeeper's admin guide has them as headings, but ZooKeeper does not read them either. The throttles' \
         real names are under [Overload](#overload).",
        "connectionMaxTokens connectionTokenFillTime connectionTokenFillCount connectionFreezeTime \
         connectionDropIncrease connectionDropDecrease connectionDecreaseRatio requestThrottleLimit \
         requestThrottleStallTime requestThrottleDropStale requestStaleLatencyCheck requestStaleConnectionCheck \
         throttledOpWaitTime advancedFlowControlEnabled outstandingHandshake.limit maxConcurrentSnapSyncs \
         maxConcurrentDiffSyncs maxTimeToWaitForEpoch",
    ),
];

pub fn names() -> impl Iterator<Item = &'static str> {
    GROUPS.iter().flat_map(|(_, names)| names.split_whitespace())
}
