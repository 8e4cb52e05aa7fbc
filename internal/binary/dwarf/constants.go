package dwarf

// Tag is a DW_TAG_* value.
type Tag uint16

// The tags that matter to symbols and variables.
const (
	TagArrayType            Tag = 0x01
	TagClassType            Tag = 0x02
	TagEnumerationType      Tag = 0x04
	TagFormalParameter      Tag = 0x05
	TagLexicalBlock         Tag = 0x0b
	TagMember               Tag = 0x0d
	TagPointerType          Tag = 0x0f
	TagReferenceType        Tag = 0x10
	TagStructureType        Tag = 0x13
	TagSubroutineType       Tag = 0x15
	TagTypedef              Tag = 0x16
	TagUnionType            Tag = 0x17
	TagInheritance          Tag = 0x1c
	TagInlinedSubroutine    Tag = 0x1d
	TagSubrangeType         Tag = 0x21
	TagBaseType             Tag = 0x24
	TagConstType            Tag = 0x26
	TagEnumerator           Tag = 0x28
	TagSubprogram           Tag = 0x2e
	TagVariantPart          Tag = 0x33
	TagVariable             Tag = 0x34
	TagVolatileType         Tag = 0x35
	TagRestrictType         Tag = 0x37
	TagNamespace            Tag = 0x39
	TagRvalueReferenceType  Tag = 0x42
	TagAtomicType           Tag = 0x47
	TagCallSite             Tag = 0x48
	TagCallSiteParameter    Tag = 0x49
	TagGNUParameterPack     Tag = 0x4108
	TagGNUCallSite          Tag = 0x4109
	TagGNUCallSiteParameter Tag = 0x410a
)

// Attr is an attribute that an Entry keeps. All others are skipped unread.
type Attr uint8

// The attributes, each standing for the DW_AT_* of that name and its GNU forerunners.
const (
	attrOther Attr = iota
	AttrName
	AttrLinkageName
	AttrLowPC
	AttrHighPC
	AttrRanges
	AttrAbstractOrigin
	AttrSpecification
	AttrDeclFile
	AttrDeclLine
	AttrCallFile
	AttrCallLine
	AttrCallColumn
	AttrDiscriminator
	AttrNoReturn
	AttrObjectPointer
	AttrLocation
	AttrType
	AttrByteSize
	AttrEncoding
	AttrMemberLocation
	AttrBitSize
	AttrBitOffset
	AttrDataBitOffset
	AttrUpperBound
	// AttrElements is DW_AT_count.
	AttrElements
	AttrConstValue
	AttrFrameBase
	AttrDeclaration
	AttrArtificial
	AttrSignature
	AttrCallReturnPC
	AttrCallOrigin
	AttrCallValue
	AttrTailCall
	attrLoclistsBase
	attrLanguage
	attrStmtList
	attrCompDir
	attrStrOffsetsBase
	attrAddrBase
	attrRnglistsBase
	attrRangesBase
	attrDwoName
	attrDwoID
	attrCount
)

func attrOf(code uint64) Attr {
	if code >= uint64(len(attrByCode)) {
		return attrOther
	}
	return attrByCode[code]
}

var attrByCode = [...]Attr{
	0x02: AttrLocation, 0x03: AttrName, 0x10: attrStmtList, 0x11: AttrLowPC, 0x12: AttrHighPC,
	0x13: attrLanguage, 0x1b: attrCompDir, 0x31: AttrAbstractOrigin, 0x3a: AttrDeclFile, 0x3b: AttrDeclLine,
	0x47: AttrSpecification, 0x55: AttrRanges, 0x57: AttrCallColumn, 0x58: AttrCallFile, 0x59: AttrCallLine,
	0x6e: AttrLinkageName, 0x72: attrStrOffsetsBase, 0x73: attrAddrBase, 0x74: attrRnglistsBase,
	0x64: AttrObjectPointer, 0x76: attrDwoName, 0x87: AttrNoReturn,
	0x2007: AttrLinkageName, 0x2130: attrDwoName, 0x2131: attrDwoID, 0x2132: attrRangesBase,
	0x2133: attrAddrBase, 0x2136: AttrDiscriminator,

	0x0b: AttrByteSize, 0x0c: AttrBitOffset, 0x0d: AttrBitSize, 0x1c: AttrConstValue, 0x2f: AttrUpperBound, 0x34: AttrArtificial,
	0x37: AttrElements, 0x38: AttrMemberLocation, 0x3c: AttrDeclaration, 0x3e: AttrEncoding, 0x40: AttrFrameBase, 0x49: AttrType,
	0x69: AttrSignature, 0x6b: AttrDataBitOffset, 0x7d: AttrCallReturnPC, 0x7e: AttrCallValue, 0x7f: AttrCallOrigin,
	0x82: AttrTailCall, 0x8c: attrLoclistsBase, 0x2111: AttrCallValue, 0x2115: AttrTailCall,
}

// form is a DW_FORM_* value.
type form uint16

const (
	formAddr          form = 0x01
	formBlock2        form = 0x03
	formBlock4        form = 0x04
	formData2         form = 0x05
	formData4         form = 0x06
	formData8         form = 0x07
	formString        form = 0x08
	formBlock         form = 0x09
	formBlock1        form = 0x0a
	formData1         form = 0x0b
	formFlag          form = 0x0c
	formSdata         form = 0x0d
	formStrp          form = 0x0e
	formUdata         form = 0x0f
	formRefAddr       form = 0x10
	formRef1          form = 0x11
	formRef2          form = 0x12
	formRef4          form = 0x13
	formRef8          form = 0x14
	formRefUdata      form = 0x15
	formIndirect      form = 0x16
	formSecOffset     form = 0x17
	formExprloc       form = 0x18
	formFlagPresent   form = 0x19
	formStrx          form = 0x1a
	formAddrx         form = 0x1b
	formRefSup4       form = 0x1c
	formStrpSup       form = 0x1d
	formData16        form = 0x1e
	formLineStrp      form = 0x1f
	formRefSig8       form = 0x20
	formImplicitConst form = 0x21
	formLoclistx      form = 0x22
	formRnglistx      form = 0x23
	formRefSup8       form = 0x24
	formStrx1         form = 0x25
	formStrx2         form = 0x26
	formStrx3         form = 0x27
	formStrx4         form = 0x28
	formAddrx1        form = 0x29
	formAddrx2        form = 0x2a
	formAddrx3        form = 0x2b
	formAddrx4        form = 0x2c
	formGNUAddrIndex  form = 0x1f01
	formGNUStrIndex   form = 0x1f02
	formGNURefAlt     form = 0x1f20
	formGNUStrpAlt    form = 0x1f21
)

// DW_UT_*.
const (
	unitCompile      = 1
	unitType         = 2
	unitSkeleton     = 4
	unitSplitCompile = 5
	unitSplitType    = 6
)
