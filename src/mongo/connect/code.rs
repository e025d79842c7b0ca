//! Every error code of the server that we act on. Those that the server gives no name are described.

const HOST_UNREACHABLE: i32 = 6;
pub const UNAUTHORIZED: i32 = 13;
pub const NAMESPACE_NOT_FOUND: i32 = 26;
pub const NAMESPACE_EXISTS: i32 = 48;
pub const MAX_TIME_EXPIRED: i32 = 50;
const WRITE_CONCERN_FAILED: i32 = 64;
pub const INVALID_OPTIONS: i32 = 72;
pub const INDEX_OPTIONS_CONFLICT: i32 = 85;
const NETWORK_TIMEOUT: i32 = 89;
/// `ReadConcernMajorityNotEnabled`, which a replica set with an arbiter gives in place of preparing a transaction.
pub const CANNOT_PREPARE: i32 = 148;
const NOT_ON_VIEW: i32 = 166;
const NETWORK_TIME_LIMIT: i32 = 202;
pub const SYSTEM_BUCKETS_REFUSED: i32 = 491;
/// From the proxy in front of Atlas's Free and Flex clusters, for whatever it refuses.
pub const ATLAS_FORBIDDEN: i32 = 8000;
const SOCKET_EXCEPTION: i32 = 9001;
pub const NOT_PRIMARY: i32 = 10107;
const OBJECT_TOO_LARGE: i32 = 10334;
pub const DUPLICATE_KEY: i32 = 11000;
pub const NOT_PRIMARY_FOR_READS: i32 = 13435;

/// The command may still run: `mongos` has only given up on a shard's reply.
pub const UNANSWERED: &[i32] =
    &[HOST_UNREACHABLE, MAX_TIME_EXPIRED, NETWORK_TIMEOUT, NETWORK_TIME_LIMIT, SOCKET_EXCEPTION];

/// Their messages describe a command or a collection. Any other may quote a document.
pub const SAFE_TO_QUOTE: &[i32] = &[
    NAMESPACE_NOT_FOUND,
    NAMESPACE_EXISTS,
    MAX_TIME_EXPIRED,
    WRITE_CONCERN_FAILED,
    INVALID_OPTIONS,
    INDEX_OPTIONS_CONFLICT,
    NOT_ON_VIEW,
    20,  // IllegalOperation
    59,  // CommandNotFound
    67,  // CannotCreateIndex
    86,  // IndexKeySpecsConflict
    100, // UnsatisfiableWriteConcern
    263, // OperationNotSupportedInTransaction
];

/// Lost hosts and cursors, a write concern that timed out, shutdowns, elections and killed sessions.
pub const RETRYABLE: &[i32] = &[
    HOST_UNREACHABLE,
    WRITE_CONCERN_FAILED,
    NETWORK_TIMEOUT,
    NETWORK_TIME_LIMIT,
    SOCKET_EXCEPTION,
    NOT_PRIMARY,
    NOT_PRIMARY_FOR_READS,
    7,     // HostNotFound
    43,    // CursorNotFound
    91,    // ShutdownInProgress
    133,   // FailedToSatisfyReadPreference
    134,   // ReadConcernMajorityNotAvailableYet
    175,   // QueryPlanKilled
    189,   // PrimarySteppedDown
    237,   // CursorKilled
    262,   // ExceededTimeLimit
    11600, // InterruptedAtShutdown
    11601, // Interrupted
    11602, // InterruptedDueToReplStateChange
    13436, // NotPrimaryOrSecondary
];

/// What a query gets when its index or its collection is dropped under it.
pub const DROPPED_MEANWHILE: &[i32] = &[
    NAMESPACE_NOT_FOUND,
    2,   // BadValue, for the hint
    175, // QueryPlanKilled
];

/// They blame the size or the content of a delete.
pub const REFUSED_DELETE: &[i32] = &[
    OBJECT_TOO_LARGE,
    9,   // FailedToParse, for a literal
    112, // WriteConflict
    146, // ExceededMemoryLimit
    257, // TransactionTooLarge
    365, // TemporarilyUnavailable
    388, // TransactionTooLargeForCache
];

/// An index cannot take the document.
pub const REFUSED_BY_INDEX: &[i32] = &[
    DUPLICATE_KEY,
    171,   // CannotIndexParallelArrays
    201,   // CannotBuildIndexKeys
    10088, // parallel arrays
    13026, // no coordinate pair
    13027, // a point out of bounds
    13067, // an empty location
    13068, // a location with one element
    16755, // no geo keys
    16756, // no keys for a geometry
    16766, // an array to hash
    16804, // no location
    17261, // a language that is no string
    17262, // an unsupported language
];

/// The oplog has rolled over, or an event is too large to be sent.
pub const UNREADABLE_HISTORY: &[i32] = &[
    OBJECT_TOO_LARGE,
    136, // CappedPositionLost
    280, // ChangeStreamFatalError
    286, // ChangeStreamHistoryLost
];

/// This server or collection has no change stream.
pub const NO_CHANGE_STREAM: &[i32] = &[
    NOT_ON_VIEW,
    115,   // CommandNotSupported
    40324, // an unknown stage
    40573, // only for replica sets
];

/// The values of a `distinct` do not fit one reply.
pub const TOO_MANY_VALUES: &[i32] = &[
    OBJECT_TOO_LARGE,
    17217, // from mongod
    31299, // from mongos
];
